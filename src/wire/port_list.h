// A process's ports in few bytes, for cards, datagrams and what a stream keeps of its peer. Each
// port is written as its differences from the one before. docs/protocol.md is the specification.
#pragma once

#include <span>

#include "wire/codec.h"
#include "wire/port_address.h"

namespace ibnem::wire {

// Writes those of `order` that are known and fit, until the writer holds `room` bytes.
void write_ports(Writer& writer, std::span<const PortAddress> ports,
                 std::span<const std::uint8_t> order, std::size_t room);
// Those that were left out are not `known`.
std::vector<PortAddress> read_ports(Reader& reader);

// How many of a port's GIDs, from the first, a datagram of the smallest MTU has room for.
std::size_t gids_that_fit(std::span<const Gid> gids);

}  // namespace ibnem::wire
