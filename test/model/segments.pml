/* One way of a stream, which begins on segments and changes its path: to an RC queue pair, back, or
 * to a new epoch of segments. Datagrams are lost, repeated and reordered. Segments go on while a
 * handshake is under way, whose own datagrams are stream.pml's subject. A packet is one segment.
 *
 * Checked: each packet is delivered once and in order, no segment leaves without a payload that is
 * still needed, and all are acknowledged in the end. Each WITHOUT_* macro removes one rule, and the
 * check must then fail. */

#define PACKETS 3
#define WINDOW 2
#ifndef MISHAPS
#define MISHAPS 1
#endif
#ifndef CHANGES
#define CHANGES 2
#endif
#define BIT(n) (1 << (n))

mtype = { segments, pair, nothing, data, empty_data, probe, ack, answer };

chan forth = [3] of { mtype, byte, byte, byte };       /* epoch, number, packet */
chan back = [2] of { mtype, byte, byte, byte };        /* epoch, numbers that have come, received */
chan reliable = [PACKETS] of { byte, byte };           /* epoch, packet */
chan requests = [1] of { mtype, byte };
chan replies = [1] of { byte };                        /* received */
byte mishaps;

/* A full queue drops, as an empty receive queue does. */
inline transmit(wire, kind, a, b, c) {
  if
  :: len(wire) < 2 -> wire ! kind, a, b, c
  :: len(wire) >= 2
  :: mishaps < MISHAPS -> mishaps++
  :: mishaps < MISHAPS && len(wire) == 0 -> mishaps++; wire ! kind, a, b, c; wire ! kind, a, b, c
  fi
}

active proctype reorder() {
  mtype kind;
  byte a, b, c;
end:
  do
  :: atomic { len(forth) > 1 -> forth ? kind, a, b, c; forth ! kind, a, b, c; kind = 0; a = 0; b = 0; c = 0 }
  :: atomic { len(back) > 1 -> back ? kind, a, b, c; back ! kind, a, b, c; kind = 0; a = 0; b = 0; c = 0 }
  od
}

mtype path = segments, proposed = nothing;
byte epoch, proposal;
byte acked, posted;       /* packets */
byte first;               /* the packet of this epoch's segment 0 */
byte next, arrived, lost; /* the latter two have a bit for each number */

#define ALL_SENT (BIT(next) - 1)
#define WINDOW_OPEN (next < WINDOW || (arrived & BIT(next - WINDOW)))

inline send_segment(number) {
  if
  :: first + number < acked -> transmit(forth, empty_data, epoch, number, first + number)
  :: else -> transmit(forth, data, epoch, number, first + number)
  fi
}

inline acknowledge(count) {
  if
  :: count > acked -> acked = count
  :: else
  fi
}

active proctype sender() {
  mtype kind;
  byte its_epoch, bits, count, number;
  do
  :: atomic { path == segments && posted < PACKETS && lost == 0 && WINDOW_OPEN ->
       send_segment(next); next++; posted++ }
  :: atomic { path == segments && lost != 0 ->
       number = (lost & 1 -> 0 : (lost & 2 -> 1 : 2));
       lost = lost & ~BIT(number);
       send_segment(number);
       number = 0 }
  :: atomic { path == pair && posted < PACKETS -> reliable ! epoch, posted; posted++ }
  :: atomic { back ? kind, its_epoch, bits, count ->
       if
       :: its_epoch == epoch && path != nothing ->
          arrived = arrived | bits;
          lost = (kind == answer -> ALL_SENT : lost) & ~arrived;
          acknowledge(count)
       :: else
       fi;
       kind = 0; its_epoch = 0; bits = 0; count = 0 }
#ifndef WITHOUT_PROBES
  :: atomic { timeout && acked < PACKETS && path == segments -> forth ! probe, epoch, 0, 0 }
#endif
  :: atomic { proposed == nothing && proposal < CHANGES && acked < PACKETS ->
       proposal++;
       if
       :: path == pair -> path = nothing; proposed = segments
       :: path == segments -> proposed = pair
       :: path == segments -> proposed = segments
       fi;
       requests ! proposed, proposal }
  :: atomic { replies ? count ->
       acknowledge(count);
       path = proposed; proposed = nothing; epoch = proposal;
#ifndef WITHOUT_REPLAY
       posted = acked;
#endif
       first = posted; next = 0; arrived = 0; lost = 0; count = 0 }
  :: atomic { timeout && acked < PACKETS && path == pair && posted == PACKETS -> requests ! nothing, 0 }
  :: acked == PACKETS && proposed == nothing -> break
  od
}

byte received, segment_epoch, pair_epoch = 255, expected, have;
byte early[PACKETS]; /* by number: the packet, plus PACKETS if its payload is missing */

inline deliver(packet, whole) {
  if
#ifndef WITHOUT_DROPPING_REPEATS
  :: packet < received
#endif
  :: else -> assert(packet == received && whole); received++
  fi
}

active proctype receiver() {
  mtype kind;
  byte its_epoch, number, packet;
end:
  do
  :: atomic { forth ? kind, its_epoch, number, packet ->
       if
#ifndef WITHOUT_EPOCHS
       :: its_epoch != segment_epoch
#endif
       :: else ->
          if
          :: kind == probe -> transmit(back, answer, segment_epoch, have, received)
          :: else ->
             if
             :: have & BIT(number)
             :: else ->
                have = have | BIT(number);
                early[number] = packet + (kind == data -> 0 : PACKETS);
#ifdef WITHOUT_WAITING_FOR_GAPS
                expected = number;
#endif
                do
                :: have & BIT(expected) ->
                   packet = early[expected] % PACKETS;
                   deliver(packet, early[expected] < PACKETS);
                   early[expected] = 0;
                   expected++
                :: else -> break
                od
             fi;
             transmit(back, ack, segment_epoch, have, received)
          fi
       fi;
       kind = 0; its_epoch = 0; number = 0; packet = 0 }
  :: atomic { reliable ? its_epoch, packet ->
       if
       :: its_epoch == pair_epoch -> deliver(packet, true)
       :: else
       fi;
       its_epoch = 0; packet = 0 }
  :: atomic { requests ? kind, its_epoch ->
       if
       :: kind == nothing -> back ! ack, pair_epoch, 0, received /* the pair's own acknowledgement */
       :: kind == pair -> pair_epoch = its_epoch; replies ! received
       :: kind == segments ->
          pair_epoch = 255; segment_epoch = its_epoch; expected = 0; have = 0;
          early[0] = 0; early[1] = 0; early[2] = 0;
          replies ! received
       fi;
       kind = 0; its_epoch = 0 }
  od
}
