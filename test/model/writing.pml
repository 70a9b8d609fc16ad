/* An origin writes one word by RDMA and then closes its epoch, after which the target stores a word
 * of its own in that place. A queue pair may fail at the origin alone, while the write or its
 * acknowledgement is still on the wire. Each attempt has a queue pair of its own.
 *
 * Checked: the epoch closes, the write has landed by then, and no copy of it lands later. Each
 * WITHOUT_* macro removes one rule, and the check must then fail. */

#define FAULTS 2
#define QPS (FAULTS + 1)

mtype = { old, written, stored, fence, fenced, close };
chan to_target = [2] of { mtype, byte }; /* the stream, which loses nothing */
chan to_origin = [1] of { mtype, byte };

mtype word = old;
bit on_wire[QPS], acknowledged[QPS], destroyed[QPS]; /* the last is of the target's end */

active proctype origin() {
  byte qp = 0;
  do
  :: on_wire[qp] = 1;
#ifdef WITHOUT_COMPLETION
     break
#else
     if
     :: acknowledged[qp] -> break
     :: qp < FAULTS ->
#ifndef WITHOUT_FENCE
        to_target ! fence, qp;
        to_origin ? fenced, eval(qp);
#endif
#ifdef WITHOUT_REPEAT
        break
#else
        qp++
#endif
     fi
#endif
  od;
  to_target ! close, 0
}

active [QPS] proctype wire() {
  byte qp = _pid - 1;
end:
  atomic {
    on_wire[qp] ->
    if
    :: destroyed[qp]
    :: else -> assert(word != stored); word = written; acknowledged[qp] = 1
    fi
  }
}

active proctype target() {
  byte qp;
  do
  :: to_target ? fence, qp ->
#ifdef WITHOUT_DESTROYING_FIRST
     to_origin ! fenced, qp;
     run destroy(qp)
#else
     destroyed[qp] = 1;
     to_origin ! fenced, qp
#endif
  :: to_target ? close, _ -> atomic { assert(word == written); word = stored }; break
  od
}

proctype destroy(byte qp) {
  destroyed[qp] = 1
}
