# shellcheck shell=bash
# The lint of includes turns down what it should.

. "$ROOT_DIR/maint/lib/layers.sh"

# may_include FILE HEADER
may_include() (
    mkdir -p "$WORK"/layers/{"${1%/*}",src/{transport,verbs,support,sim}}
    cd "$WORK/layers" && echo "#include $2" >"$1" && includes_point_down "$1"
)

judges_includes() {
    may_include src/transport/a.h '"verbs/port.h"'
    may_include src/verbs/a.h '<infiniband/verbs.h>'
    may_include src/netmod/a.c '<ibnem/ibnem.h>'
    may_include src/netmod/a.c '"mpid_nem_impl.h"'
    refute may_include src/verbs/a.h '"transport/engine.h"'
    refute may_include src/verbs/a.h '"../transport/engine.h"'
    refute may_include src/verbs/a.h '<ibnem/ibnem.h>'
    refute may_include src/netmod/a.c '"support/log.h"'
    refute may_include src/transport/a.h '<mpi.h>'
    refute may_include src/transport/a.h '"sim/fabric/fabric.h"'
    refute may_include src/sim/fabric/a.h '"support/log.h"'
    refute may_include src/unlisted/a.h '<string>'
}

# may_use FILE NAME
may_use() (
    mkdir -p "$WORK/glue/src/netmod"
    cd "$WORK/glue" && cp "$ROOT_DIR/src/netmod/ib_impl.h" src/netmod/
    echo "$2();" >"src/netmod/$1" && glue_calls_point_down "src/netmod/$1"
)

judges_calls() {
    may_use ib_send.c MPID_nem_ib_open
    may_use ib_send.c MPID_nem_ib_send_done
    refute may_use ib_send.c MPID_nem_ib_get_done
    refute may_use ib_unlisted.c MPID_nem_ib_open
}

check "a file of the glue may use those below it, and no other" judges_calls
check "includes may point down the layers, and nowhere else" judges_includes
