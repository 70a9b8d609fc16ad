/* One stream between two ends: handshake, credits, acknowledgements, replay and close.
 *
 * Checked: every packet is delivered once and in order, no end holds more than its window, and
 * both ends finish. Each WITHOUT_* macro removes one rule, and the check must then fail.
 * With PASSIVE, one end has nothing to send until it has been up, and so proposes nothing. */

#ifndef FAULTS
#define FAULTS 1 /* queue pairs that break */
#endif
#ifndef MISHAPS
#define MISHAPS 1 /* datagrams lost or overtaken, and timers that fire early */
#endif
#define WINDOW 1
#define PACKETS(end) (2 - (end))
#define BARE 255
#define PATIENCE 8 /* more idle timeouts than this mean that the ends are going round in circles */

mtype = { down, connecting, accepting, up, error, disconnecting, ended,
          request, reply, ready, release, bye, bye_ack };

typedef End {
  mtype state = down;
  byte epoch, highest, settled;  /* current; highest seen or used; highest accepted */
  byte next, posted, acked, peer_consumed;
  byte received, consumed;
  bit owes, broken, was_up
}
End ends[2];
byte faults, mishaps, timeouts;

chan datagrams[2] = [4] of { mtype, byte, byte, byte }; /* type, epoch, received, consumed */
chan packets[2] = [4] of { byte, byte, byte, byte };    /* epoch, sequence, received, consumed */

#define me ends[self]
#define peer ends[1 - self]
#define has_pair(e) (e.state == accepting || e.state == up)
#ifdef WITHOUT_DRAIN_BEFORE_BYE
#define drained true
#else
#define drained (me.acked == me.next)
#endif
#ifdef PASSIVE
#define wants_pair (self == 0 || me.was_up)
#define come_up() me.state = up; me.was_up = 1
#else
#define wants_pair true
#define come_up() me.state = up
#endif
#define closing (me.next == PACKETS(self) && me.consumed == PACKETS(1 - self))

inline say(what) {
  if
  :: len(datagrams[1 - self]) < 4 -> datagrams[1 - self]!what, me.epoch, me.received, me.consumed
  :: len(datagrams[1 - self]) == 4
  :: mishaps < MISHAPS -> mishaps++
  fi
}

inline post(number) {
  packets[1 - self]!me.epoch, number, me.received, me.consumed;
  me.owes = 0
}

inline learn() {
  assert(ack <= me.next);
  me.acked = (ack > me.acked -> ack : me.acked);
  me.peer_consumed = (credit > me.peer_consumed -> credit : me.peer_consumed)
}

/* A new pair starts from the peer's counters. */
inline resume() {
  me.settled = me.epoch;
  me.broken = 0;
#ifndef WITHOUT_RESTATED_COUNTERS
  learn();
#endif
#ifndef WITHOUT_REPLAY
  me.posted = me.acked
#endif
}

/* The ends propose odd and even epochs, so one of two simultaneous requests is the higher. */
inline propose() {
#ifdef WITHOUT_TIE_BREAK
  me.epoch = me.highest + 1;
#else
  me.epoch = (me.highest / 2 + 1) * 2 + self;
#endif
  me.highest = me.epoch;
  me.state = connecting;
  me.broken = 0;
  say(request)
}

inline resend() {
  if
  :: me.state == connecting -> say(request)
  :: me.state == accepting -> say(reply)
  :: me.state == disconnecting -> say(bye)
  fi
}

inline on_datagram() {
  if
  :: type == bye -> me.state = ended; say(bye_ack)
  :: type == bye_ack && me.state == disconnecting -> me.state = ended
  :: type == request && me.state != ended && me.state != disconnecting && epoch > me.settled &&
     (me.state != connecting || epoch > me.epoch) ->
     me.epoch = epoch;
     me.highest = (epoch > me.highest -> epoch : me.highest);
     me.state = accepting;
     resume();
     say(reply)
#ifndef WITHOUT_RELEASE
  :: type == request && epoch == me.settled && me.state == error && !wants_pair -> say(release)
#endif
  :: type == release && epoch == me.epoch && (me.state == connecting || has_pair(me)) ->
     me.state = error
  :: type == reply && epoch == me.epoch && me.state == connecting ->
     come_up(); resume(); say(ready)
  :: type == reply && epoch == me.epoch && me.state == up -> say(ready)
  :: type == ready && epoch == me.epoch && me.state == accepting -> come_up()
  :: else
  fi
}

inline on_packet() {
  if
  :: has_pair(me) && !me.broken && epoch == me.epoch ->
     come_up();
     learn();
     if
     :: sequence != BARE ->
        assert(sequence == me.received);
        me.received++;
        me.owes = 1;
        assert(me.received - me.consumed <= WINDOW)
     :: else
     fi
  :: else /* a packet of another pair is never accepted */
  fi
}

active [2] proctype end() {
  byte self = _pid, epoch, sequence, ack, credit;
  mtype type;
  do
  :: atomic { (me.state == down || me.state == error) && wants_pair -> propose() }
  :: atomic { datagrams[self]?type, epoch, ack, credit ->
       if
       :: mishaps < MISHAPS && len(datagrams[self]) > 0 ->
          mishaps++; datagrams[self]!type, epoch, ack, credit
       :: true -> on_datagram()
       fi;
       type = 0; epoch = 0; ack = 0; credit = 0 }
  :: atomic { packets[self]?epoch, sequence, ack, credit ->
       on_packet(); epoch = 0; sequence = 0; ack = 0; credit = 0 }
  :: atomic { me.state == up && len(packets[1 - self]) < 4 && me.posted < me.next ->
       post(me.posted); me.posted++ }
  :: atomic { me.state == up && len(packets[1 - self]) < 4 && me.posted == me.next &&
#ifndef WITHOUT_CREDITS
       me.next - me.peer_consumed < WINDOW &&
#endif
       me.next < PACKETS(self) -> post(me.next); me.next++; me.posted++ }
#ifndef WITHOUT_BARE_ACKS
  :: atomic { me.state == up && len(packets[1 - self]) < 4 && me.owes -> post(BARE) }
#endif
  :: atomic { me.consumed < me.received -> me.consumed++; me.owes = 1 }
  :: atomic { closing && me.state != ended && me.state != disconnecting && drained ->
       me.state = disconnecting; say(bye) }

  /* A fault strikes one end. The other learns of it from a request or from its probe. */
  :: atomic { has_pair(me) && !me.broken && faults < FAULTS -> faults++; me.broken = 1 }
  :: atomic { has_pair(me) && me.broken -> me.state = error }
  :: atomic { timeout && me.state == up && !(has_pair(peer) && peer.epoch == me.epoch) ->
       me.state = error }

  :: atomic { (me.state == connecting || me.state == accepting || me.state == disconnecting) &&
       mishaps < MISHAPS -> mishaps++; resend() }
  :: atomic { me.state == connecting && mishaps < MISHAPS -> mishaps++; propose() } /* new path */
  /* The ends take turns at idle timeouts, because real timers are fair. */
  :: atomic { timeout && (me.state == connecting || me.state == accepting ||
                          me.state == disconnecting) &&
       (timeouts % 2 == self || peer.state == up || peer.state == ended ||
        peer.state == down || peer.state == error) ->
       timeouts++; assert(timeouts <= PATIENCE); resend() }

  :: atomic { timeout && me.state == ended && peer.state == ended ->
       assert(me.consumed == PACKETS(1 - self)); break }
  od
}
