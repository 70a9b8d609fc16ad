/* One end's patience with its peer, in ticks of a clock. Links go down for less than the timeout,
 * the whole job is suspended, and a peer that has not been met sits at a breakpoint for any time.
 *
 * Checked: a live peer is never given up, and a dead one that is needed is, within the timeout.
 * Each WITHOUT_* macro removes one rule, and the check must then fail. */

#define TIMEOUT 4

bit connected, met, has_work, given_up;
bit link_down, peer_stopped, peer_dead;
byte outage;   /* by this end's clock */
byte down_for; /* the ticks that the link has been down while this end ran */
byte dead_for; /* the ticks that this end has needed a dead peer */

#define needed (has_work || met)

inline happen() {
  if
  :: skip
  :: (connected || !needed) && !link_down && !peer_dead -> link_down = 1; down_for = 0; connected = 0
  :: link_down -> link_down = 0
  :: !peer_dead && !link_down && outage == 0 -> peer_dead = 1; connected = 0
  :: !needed -> peer_stopped = !peer_stopped
  :: !has_work && !peer_stopped ->
     has_work = 1;
#ifndef WITHOUT_FRESH_TIMEOUT
     outage = (met -> outage : 0)
#endif
  :: !connected -> /* suspended */
#ifdef WITHOUT_ATTENTIVE_CLOCK
     outage = TIMEOUT
#else
     skip
#endif
  fi;
  link_down = link_down && down_for < TIMEOUT - 1
}

/* Tries back off, so any but the last may be left out. */
inline try() {
  if
  :: !link_down && !peer_stopped && !peer_dead ->
     connected = needed;
     met = needed;
#ifndef WITHOUT_OUTAGES_ENDING
     outage = 0;
#endif
     reached = 1
  :: link_down || peer_stopped || peer_dead
#ifdef WITHOUT_LAST_TRY
  :: skip
#else
  :: outage < TIMEOUT - 1
#endif
  fi
}

active proctype clock() {
  bit reached;
  do
  :: given_up -> break
  :: atomic { !given_up ->
       happen();
       reached = connected;
       if
       :: !connected -> try()
       :: else
       fi;
       down_for = (link_down -> down_for + 1 : 0);
       dead_for = dead_for + (peer_dead && needed);
       outage = outage + (!reached && outage < TIMEOUT);
#ifdef WITHOUT_ONLY_WAITING
       given_up = !reached && outage == TIMEOUT;
#else
       given_up = !reached && outage == TIMEOUT && needed;
#endif
       assert(!given_up || peer_dead);
       assert(given_up || dead_for < TIMEOUT) }
  od
}
