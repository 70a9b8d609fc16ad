# shellcheck shell=bash
# Downloads from Debian's archive that need no root and leave the machine's own apt state alone.

# Sets APT_OPTIONS to keep apt's lists in the current folder, and fills those lists.
# Its arguments are further options.
update_private_lists() {
    APT_OPTIONS=(-o "Dir::State::lists=$PWD/lists" -o "Dir::Cache=$PWD/cache" -o Acquire::Retries=3
        -o Acquire::Languages=none "$@")
    mkdir -p lists/partial cache
    # One dead third-party source fails the update, though Debian's own lists have arrived.
    apt-get "${APT_OPTIONS[@]}" update || say "some lists are missing; trying with the rest"
}
