/* A sender, and a receiver whose budget is one unexpected message. The sender sends a few messages
 * in one context, each with its own tag, and a reply somewhere among them. The receiver waits for
 * them all, in any order.
 *
 * Checked: messages arrive in order, the receiver gets all that it waits for, and none is let past
 * a hold that it does not need. With BLOCKING, the sender starts nothing while a message is held,
 * which needs buffering. Each WITHOUT_* macro removes one rule, and the check must then fail. */

#define MESSAGES 4
#define REPLY MESSAGES
#define NOTHING (MESSAGES + 1)
#define WINDOW 1

mtype = { hold, want, resume };
chan wire = [WINDOW] of { byte };
chan control = [1] of { mtype, byte };

byte started, sent; /* messages */
bit reply_started, held;
byte wanted;        /* a bit for each tag */
byte released;      /* so many may go despite the hold */

byte limit = 1, arrived, queued, awaited = NOTHING, most_needed;
byte here, taken;   /* bits, by tag */
bit holding, told;

#ifdef BLOCKING
#define may_start (sent == started)
#else
#define may_start true
#endif

active proctype sender() {
  mtype type;
  byte tag;
end:
  do
  :: atomic { started < MESSAGES && may_start -> started++ }
  :: atomic { !reply_started && may_start && nfull(wire) &&
#ifdef WITHOUT_OVERTAKING
       sent == started &&
#endif
       true -> reply_started = 1; wire!REPLY }
  :: atomic { sent < started && (!held || sent < released) && nfull(wire) -> wire!sent; sent++ }
  :: atomic { held && released < started && (wanted >> released) % (1 << (started - released)) != 0 ->
       do
       :: wanted & (1 << released) -> released++; break
       :: else -> released++
       od;
       assert(released <= most_needed) }
  :: atomic { control?type, tag ->
       if
       :: type == hold -> held = 1; wanted = 0
       :: type == want -> wanted = wanted | (1 << tag)
       :: type == resume -> held = 0
       fi;
       type = 0; tag = 0 }
  od
}

active proctype receiver() {
  byte tag;
  do
  :: atomic { awaited == NOTHING && taken != (1 << NOTHING) - 1 ->
       if
       :: !(taken & 1) -> awaited = 0
       :: !(taken & 2) -> awaited = 1
       :: !(taken & 4) -> awaited = 2
       :: !(taken & 8) -> awaited = 3
       :: !(taken & 16) -> awaited = REPLY
       fi;
       most_needed = (awaited != REPLY && awaited >= most_needed -> awaited + 1 : most_needed);
       told = 0 }
  :: atomic { awaited != NOTHING && (here & (1 << awaited)) ->
       queued = queued - (awaited != REPLY);
       taken = taken | (1 << awaited);
       awaited = NOTHING }
  :: atomic { (holding || queued <= limit) && nempty(wire) -> wire?tag;
       if
       :: tag != REPLY -> assert(tag == arrived); arrived++; queued++
       :: else
       fi;
       here = here | (1 << tag); tag = 0 }
  :: atomic { !holding && queued > limit && nfull(control) -> control!hold, 0; holding = 1; told = 0 }
  :: atomic { holding && queued == 0 && nfull(control) -> control!resume, 0; holding = 0 }
#ifndef WITHOUT_WANTS
  :: atomic { holding && !told && awaited < REPLY && nfull(control) -> control!want, awaited; told = 1 }
#endif
#if defined(BLOCKING) && !defined(WITHOUT_LETTING_IN)
  :: atomic { timeout && holding && awaited != NOTHING -> control!resume, 0; holding = 0; limit = queued }
#endif
  :: taken == (1 << NOTHING) - 1 -> break
  od
}
