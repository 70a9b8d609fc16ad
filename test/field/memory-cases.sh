# shellcheck shell=bash
# The programs of this folder, and the cases of memory that run on any adapter. The script that
# reads this defines `two_ranks [NAME=VALUE...] PROGRAM [ARGUMENT...]`, a job that the netmod must
# carry.
# shellcheck disable=SC2154  # $here, $prefix, $programs and $scratch

build_field_programs() {
    local name flags=(-O1 -g -Wall -Wextra -Werror -pthread)
    "$prefix/bin/mpicc" "${flags[@]}" -c -o "$programs/census.o" "$here/../census.c"
    for name in released pages sizes crowd blocks unfinished killed meeting checked; do
        "$prefix/bin/mpicc" "${flags[@]}" -rdynamic -o "$programs/$name" "$here/$name.c" \
            "$programs/census.o" -ldl
    done
    "$prefix/bin/mpicc" "${flags[@]}" -shared -fPIC -o "$programs/released.so" "$here/released.c"
    for name in late_load userfaultfd_filter; do
        "${CC:-gcc}" "${flags[@]}" -o "$programs/$name" "$here/$name.c" -ldl
    done
    cp "$here/with-jemalloc" "$here/under-valgrind" "$programs/"
}

# monitored|forbidden|blind PROGRAM [ARGUMENT...]: a job with that kind of userfaultfd.
monitored() { two_ranks "$@"; }

forbidden() {
    two_ranks VERBOSE=on userfaultfd_filter forbid "$programs/$1" "${@:2}"
    grep 'off, because userfaultfd is not available' "$scratch/output"
    counters 'all(.regcache_hits == 0)'
}

blind() { two_ranks userfaultfd_filter blind "$programs/$1" "${@:2}"; }

# trials PATTERN COUNT: how many lines of the last job's output match.
trials() { [[ $(grep -cE "$1" "$scratch/output") == "$2" ]]; }

# cache_was_used MODE: with a monitor, the cache both served and dropped entries.
cache_was_used() {
    counters '.[1].rdma_bytes > 0'
    [[ $1 != monitored ]] || counters 'all(.regcache_hits > 0 and .regcache_invalidations > 0)'
}

replaced_pages() {
    "$1" released
    trials ': right$' 24
    cache_was_used "$1"
}

loaded_late() {
    "$1" late_load "$programs/released.so"
    trials ': right$' 24
    cache_was_used "$1"
}

purging_allocator() {
    local scenario=churn
    [[ $1 != monitored ]] || scenario=churn-the-cache
    "$1" with-jemalloc "$programs/pages" $scenario
    refute grep -iE 'jemalloc|preload' "$scratch/output"
    counters '.[1].rdma_bytes > 0'
    [[ $1 != monitored ]] || counters 'all(.regcache_invalidations > 50)'
}

# by_rdma MODE PROGRAM [ARGUMENT...]
by_rdma() {
    "$@"
    counters '.[1] | .rdma_bytes > 0 and .copy_fallbacks == 0'
}

# Linux 6.1 pins pages by forcing a copy on write, which a shared read-only mapping does not allow.
shared_read_only_file() {
    if [[ ${SOFTROCE_SCRATCH-} && $(uname -r) == 6.1.* ]]; then
        "$1" pages shared-file
        counters '.[1] | .rdma_bytes == 0 and .copy_fallbacks == 1'
    else
        by_rdma "$1" pages shared-file
    fi
}

# Of 20 messages, the first in each of two buffers misses.
cached() {
    by_rdma monitored pages "$1"
    counters 'all(.regcache_hits >= 18)'
}

another_watcher() {
    by_rdma monitored pages another-watcher
    trials 'beside the buffer: refused' 2
    by_rdma two_ranks REGCACHE_SIZE=0 pages another-watcher
    trials 'beside the buffer: accepted' 2
}

clean_under_valgrind() {
    by_rdma two_ranks VERBOSE=on under-valgrind "$programs/checked"
    grep 'off, because valgrind is running' "$scratch/output"
    refute grep '^==' "$scratch/output"
}

# check_cached_memory WHERE
check_cached_memory() {
    check "static arrays are cached, $1" cached static-arrays
    check "a growing heap stays in few mappings, $1" by_rdma monitored pages growing-heaps
    check "another watcher gets other mappings, or all with the cache off, $1" another_watcher
}

# check_memory_cases MODE WHERE
check_memory_cases() {
    check "pages replaced in twelve ways, $2" replaced_pages "$1"
    check "libmpi loaded late, $2" loaded_late "$1"
    check "jemalloc purging at once, $2" purging_allocator "$1"
    check "memory calls work on what was sent, $2" by_rdma "$1" pages memory-calls
    check "fork, system and popen after a send, $2" by_rdma "$1" pages children
    check "constant and read-only buffers, $2" by_rdma "$1" pages read-only
    check "a shared read-only mapping of a file, $2" shared_read_only_file "$1"
    check "a buffer sent before its first write, $2" by_rdma "$1" pages untouched
    check "cancelled sends leave nothing registered, $2" "$1" unfinished cancel
    check "truncated receives leave nothing registered, $2" "$1" unfinished truncate
}
