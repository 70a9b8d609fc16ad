if BUILD_NEMESIS_NETMOD_IB

mpi_core_sources += \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_init.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_lmt.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_mpit.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_part.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_poll.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_probe.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_request.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_send.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_small_coll.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_small_recv.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_small_send.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_unexpected.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_vc.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_waiting.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_watch.c

# See ib_small_*.c, ib_part.c, ib_probe.c and ib_request.c.
external_ldflags += -Wl,--wrap=MPID_Send,--wrap=MPID_Isend,--wrap=MPID_Recv,--wrap=MPIC_Sendrecv
external_ldflags += -Wl,--wrap=MPID_Send_coll,--wrap=MPID_Isend_coll,--wrap=MPIR_Alltoall_intra_scattered
external_ldflags += -Wl,--wrap=MPID_Probe,--wrap=MPID_Iprobe,--wrap=MPID_Mprobe,--wrap=MPID_Improbe
external_ldflags += -Wl,--wrap=MPID_Request_free_hook,--wrap=MPID_Request_destroy_hook
external_ldflags += -Wl,--wrap=MPID_Psend_init,--wrap=MPID_Precv_init,--wrap=MPID_Startall
external_ldflags += -Wl,--wrap=MPID_Pready_range,--wrap=MPID_Pready_list,--wrap=MPID_Parrived

noinst_HEADERS += \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_impl.h \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_small.h

endif BUILD_NEMESIS_NETMOD_IB
