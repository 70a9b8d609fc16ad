# shellcheck shell=bash
# Seeded layouts of two unlike nodes, of which at least one pair of ports can reach each other.

# draw N: sets $drawn to a number below N. The shell's RANDOM differs between its versions.
draw() {
    layout_state=$(((layout_state * 1103515245 + 12345) % 2147483648))
    drawn=$((layout_state / 65536 % $1))
}

# pick WORD...: sets $picked.
pick() {
    draw $#
    shift "$drawn"
    picked=$1
}

# set_port HOST.HCA.PORT KEY=VALUE...
set_port() {
    local setting
    for setting in "${@:2}"; do layout+=(--set "$1:$setting"); done
}

# Gives the port $1 the GID $2, among up to three others.
set_gids() {
    local gids=("$2") extra
    draw 4
    for ((extra = drawn; extra > 0; extra--)); do
        pick empty v1-link v2-link v{1,2}-ipv{4,6} v2-ipv4@7 v2-ipv4@8
        [[ " ${gids[*]} " != *" $picked "* ]] || continue
        draw 2
        if ((drawn)); then gids+=("$picked"); else gids=("$picked" "${gids[@]}"); fi
    done
    set_port "$1" "gids=$(IFS=, && echo "${gids[*]}")"
}

# plug PORT LINK_LAYER SUBNET GID
plug() {
    pick fdr edr hdr ndr xdr
    set_port "$1" "link_layer=$2" "subnet=$3" "active_speed=$picked"
    pick 1024 4096
    set_port "$1" "active_mtu=$picked"
    [[ $2 == ib ]] || set_gids "$1" "$4"
}

# A port that is down, is heard by nobody, is on a network of its host's own, or may be of use.
plug_decoy() {
    local port=$1 host=${1%%.*} link subnet
    pick ib roce
    link=$picked
    pick 1 2 3 $((10 + host)) $((20 + host))
    subnet=$picked
    # Ethernet subnets are numbered from 100.
    [[ $link == ib ]] || subnet=$((subnet + 100))
    plug "$port" "$link" "$subnet" v2-ipv4
    pick state=down isolated=1 isolated=1 state=active
    set_port "$port" "$picked"
}

# random_layout SEED: sets the array $layout to options of ibnem-sim, for hosts 0 and 1.
random_layout() {
    local link subnet gid host hcas ports shared place
    layout_state=$(($1 * 7919))
    layout=(--lmc 0 --set lids=per-subnet --set router=0 --set resolve_timeout=1s
        --set command_time=350us)
    draw 1
    pick ib roce
    link=$picked
    [[ $link == ib ]] && subnet=1 || subnet=101
    pick v2-ipv4 v2-ipv4 v2-ipv6 v1-ipv4 v1-link v2-ipv4@7
    gid=$picked
    for host in 0 1; do
        pick 1 2 3 4 6 8 12 16
        hcas=$picked
        pick 1 1 2
        ports=$picked
        layout+=(--set "$host:hcas=$hcas" --set "$host:ports=$ports")
        draw $((hcas * ports))
        shared=$drawn
        for ((place = 0; place < hcas * ports; place++)); do
            if ((place == shared)); then
                plug "$host.$((place / ports)).$((place % ports + 1))" "$link" "$subnet" "$gid"
            else
                plug_decoy "$host.$((place / ports)).$((place % ports + 1))"
            fi
        done
    done
}
