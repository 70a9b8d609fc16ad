# shellcheck shell=bash
# shellcheck disable=SC2016,SC2154  # inner shells expand the quoted text; run sets the variables
# The presets, and the options that lay out hosts.

names() { sim "$@" -- ibv_devinfo --list | awk 'NR > 1 && NF { print $1 }' | xargs; }

describes() {
    sim --preset "$1" --report "$report" -- ibv_devinfo >/dev/null
    reported "[.ports[] | \"\(.link_layer)\(.gbps)\"] | join(\" \") == \"$2\""
}

while read -r preset ports; do
    check "the preset $preset has its ports" describes "$preset" "$ports"
    check "the preset $preset is listed" grep "^$preset " <(sim --list-presets)
done <<'END'
connectx ib200 ib10
gpu-ib roce25 roce25 ib200 ib200 ib400 ib400 ib400 ib400 ib400 ib400 ib400 ib400
gpu-roce roce400 roce400 roce400 roce400 roce400 roce400 roce400 roce400
twin-fabrics ib200 ib200
broadcom roce100
bond roce100
cloud-vm roce100 ib200
xdr ib400 ib800
mixed-vendors roce100 roce100 roce100
END

options_change_a_preset() {
    [[ $(names --preset gpu-ib --hcas 3 --set '*.1:name=mine') == "mlx5_2 mine mlx5_1" ]]
    sim --preset connectx --link roce --ports 2 --report "$report" -- ibv_devinfo
    reported '.ports | length == 4 and all(.link_layer == "roce")'
    sim --preset connectx --lmc 2 -- ibv_devinfo | grep 'port_lmc:.*0x02'
}
check "other options change a preset" options_change_a_preset

shuffles_by_seed() {
    local node=(--hcas 16 --set shuffle=1) first
    first=$(names "${node[@]}")
    [[ $(xargs -n 1 <<<"$first" | sort -V | xargs) == "$(echo sim{0..15})" ]]
    [[ $first == "$(names "${node[@]}")" && $first != "$(names "${node[@]}" --seed 2)" ]]
}
check "sixteen adapters come in a seeded order" shuffles_by_seed

shares_hosts() {
    local rank=(--ranks-per-host 4 --set 1:name=second -- env PMI_SIZE=7 PMI_RANK=6)
    sim "${rank[@]}" ibv_devinfo --list | grep second
    sim "${rank[@]}" IBNEM_SIM_HOST=6 ibv_devinfo --list | grep sim0
    [[ $(sim "${rank[@]}" printenv MPI_LOCALRANKID MPI_LOCALNRANKS | xargs) == "2 3" ]]
    rank=(-- env PMI_SIZE=7 PMI_RANK=6 MPI_LOCALRANKID=6 MPI_LOCALNRANKS=7)
    [[ $(sim "${rank[@]}" printenv MPI_LOCALRANKID MPI_LOCALNRANKS | xargs) == "0 7" ]]
    [[ $(sim "${rank[@]}" IBNEM_SIM_HOST=0 printenv MPI_LOCALRANKID) == 6 ]]
}
check "ranks share a host, and are told so" shares_hosts

reports_values() {
    sim --preset bond --report "$report" -- "$build/test/sim/sim_tests" \
        --gtest_filter=Report.CountsWhatAProgramAsksFor
    reported '.adapters[0] | .comp_vectors == [0, 62] and .ack_timeouts == [20] and
        .traffic_classes == [0, 106] and .port_queries > 0 and .peak_queue_bytes > 0'
    reported '.ports[0] | .member_bytes_sent == [100, 2000] and .subnet == 0'
}
check "the report lists vectors, time-outs, traffic classes and a bond's bytes" reports_values

check "the conformance suite passes with a real driver's costs" \
    sim --preset connectx --hcas 1 --set command_time=20us -- "$build/test/verbs/conformance"
