if BUILD_NEMESIS_NETMOD_IB

mpi_core_sources += \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_awaited.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_callbacks.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_coll.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_endpoint.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_error.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_hold.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_hooks.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_index.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_init.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_lmt.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_lock.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_memory.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_mpit.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_nonblocking.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_pack.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_part.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_pending.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_poll.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_probe.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_put_get.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_queues.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_request.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_rma.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_seek.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_send.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_small_recv.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_small_send.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_spill.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_stream.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_unexpected.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_vc.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_waiting.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_watch.c \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_window.c

noinst_HEADERS += \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_impl.h \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_mpich.h \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_mpich_progress.h \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_mpich_requests.h \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_mpich_types.h \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_mpich_windows.h \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_queue_ends.h \
    src/mpid/ch3/channels/nemesis/netmod/ib/ib_small.h

# The glue defines these functions, and MPICH's own get another name: see IB_HOOKED in ib_mpich.h.
# Automake would reject a plain percent sign as a GNU extension.
ib_any = %
$(ib_any)-mpid_send.lo: DEFS += -DMPID_Send=stock_MPID_Send
$(ib_any)-mpid_isend.lo: DEFS += -DMPID_Isend=stock_MPID_Isend
$(ib_any)-mpid_recv.lo: DEFS += -DMPID_Recv=stock_MPID_Recv
$(ib_any)-mpid_probe.lo: DEFS += -DMPID_Probe=stock_MPID_Probe
$(ib_any)-mpid_iprobe.lo: DEFS += -DMPID_Iprobe=stock_MPID_Iprobe
$(ib_any)-mpid_mprobe.lo: DEFS += -DMPID_Mprobe=stock_MPID_Mprobe
$(ib_any)-mpid_improbe.lo: DEFS += -DMPID_Improbe=stock_MPID_Improbe
$(ib_any)-mpid_startall.lo: DEFS += -DMPID_Startall=stock_MPID_Startall
$(ib_any)-mpid_part.lo: DEFS += -DMPID_Psend_init=stock_MPID_Psend_init
$(ib_any)-mpid_part.lo: DEFS += -DMPID_Precv_init=stock_MPID_Precv_init
$(ib_any)-mpid_part.lo: DEFS += -DMPID_Pready_range=stock_MPID_Pready_range
$(ib_any)-mpid_part.lo: DEFS += -DMPID_Pready_list=stock_MPID_Pready_list
$(ib_any)-mpid_part.lo: DEFS += -DMPID_Parrived=stock_MPID_Parrived
$(ib_any)-ch3u_recvq.lo: DEFS += -DMPIDI_CH3U_Recvq_FDU=stock_MPIDI_CH3U_Recvq_FDU
$(ib_any)-ch3u_recvq.lo: DEFS += -DMPIDI_CH3U_Recvq_FDU_matchonly=stock_MPIDI_CH3U_Recvq_FDU_matchonly
$(ib_any)-ch3u_recvq.lo: DEFS += -DMPIDI_CH3U_Recvq_FDU_or_AEP=stock_MPIDI_CH3U_Recvq_FDU_or_AEP
$(ib_any)-ch3u_recvq.lo: DEFS += -DMPIDI_CH3U_Recvq_FDP_or_AEU=stock_MPIDI_CH3U_Recvq_FDP_or_AEU
$(ib_any)-ch3u_recvq.lo: DEFS += -DMPIDI_CH3U_Recvq_FU=stock_MPIDI_CH3U_Recvq_FU
$(ib_any)-ch3u_recvq.lo: DEFS += -DMPIDI_CH3U_Recvq_DP=stock_MPIDI_CH3U_Recvq_DP
$(ib_any)-typerep_dataloop_pack.lo: DEFS += -DMPIR_Typerep_pack=stock_MPIR_Typerep_pack
$(ib_any)-typerep_dataloop_pack.lo: DEFS += -DMPIR_Typerep_unpack=stock_MPIR_Typerep_unpack
$(ib_any)-typerep_dataloop_commit.lo: DEFS += -DMPIR_Typerep_free=stock_MPIR_Typerep_free
$(ib_any)-request_impl.lo: DEFS += -DMPIR_Wait=stock_MPIR_Wait
$(ib_any)-request_impl.lo: DEFS += -DMPIR_Waitall=stock_MPIR_Waitall
$(ib_any)-ch3_progress.lo: DEFS += -DMPIDI_CH3I_Progress=stock_MPIDI_CH3I_Progress
$(ib_any)-ch3u_request.lo: DEFS += -DMPID_Request_free_hook=stock_MPID_Request_free_hook
$(ib_any)-ch3u_request.lo: DEFS += -DMPID_Request_destroy_hook=stock_MPID_Request_destroy_hook
$(ib_any)-ch3_progress.lo: DEFS += -DMPIDI_CH3I_Posted_recv_enqueued=stock_MPIDI_CH3I_Posted_recv_enqueued
$(ib_any)-ch3_progress.lo: DEFS += -DMPIDI_CH3I_Posted_recv_dequeued=stock_MPIDI_CH3I_Posted_recv_dequeued
$(ib_any)-ch3u_handle_connection.lo: DEFS += -DMPIDI_CH3U_Check_for_failed_procs=stock_MPIDI_CH3U_Check_for_failed_procs
$(ib_any)-helper_fns.lo: DEFS += -DMPIC_Send=stock_MPIC_Send
$(ib_any)-helper_fns.lo: DEFS += -DMPIC_Isend=stock_MPIC_Isend
$(ib_any)-helper_fns.lo: DEFS += -DMPIC_Recv=stock_MPIC_Recv
$(ib_any)-helper_fns.lo: DEFS += -DMPIC_Sendrecv=stock_MPIC_Sendrecv
$(ib_any)-helper_fns.lo: DEFS += -DMPIC_Waitall=stock_MPIC_Waitall
$(ib_any)-allreduce_intra_smp.lo: DEFS += -DMPIR_Allreduce_intra_smp=stock_MPIR_Allreduce_intra_smp
$(ib_any)-allreduce_intra_recursive_doubling.lo: DEFS += -DMPIR_Allreduce_intra_recursive_doubling=stock_MPIR_Allreduce_intra_recursive_doubling
$(ib_any)-allreduce_intra_reduce_scatter_allgather.lo: DEFS += -DMPIR_Allreduce_intra_reduce_scatter_allgather=stock_MPIR_Allreduce_intra_reduce_scatter_allgather
$(ib_any)-ch3_init.lo: DEFS += -DMPIDI_CH3_InitCompleted=stock_MPIDI_CH3_InitCompleted
$(ib_any)-ch3u_rma_sync.lo: DEFS += -DMPID_Win_fence=stock_MPID_Win_fence
$(ib_any)-ch3u_rma_sync.lo: DEFS += -DMPID_Win_complete=stock_MPID_Win_complete
$(ib_any)-ch3u_rma_sync.lo: DEFS += -DMPID_Win_wait=stock_MPID_Win_wait
$(ib_any)-ch3u_rma_sync.lo: DEFS += -DMPID_Win_test=stock_MPID_Win_test
$(ib_any)-ch3u_rma_sync.lo: DEFS += -DMPID_Win_unlock=stock_MPID_Win_unlock
$(ib_any)-ch3u_rma_sync.lo: DEFS += -DMPID_Win_flush=stock_MPID_Win_flush
$(ib_any)-ch3u_rma_sync.lo: DEFS += -DMPID_Win_flush_local=stock_MPID_Win_flush_local
$(ib_any)-ch3u_rma_sync.lo: DEFS += -DMPID_Win_unlock_all=stock_MPID_Win_unlock_all
$(ib_any)-ch3u_rma_sync.lo: DEFS += -DMPID_Win_flush_all=stock_MPID_Win_flush_all
$(ib_any)-ch3u_rma_sync.lo: DEFS += -DMPID_Win_flush_local_all=stock_MPID_Win_flush_local_all
$(ib_any)-ch3u_rma_progress.lo: DEFS += -DMPIDI_CH3I_RMA_Cleanup_target_aggressive=stock_MPIDI_CH3I_RMA_Cleanup_target_aggressive
$(ib_any)-ch3u_rma_progress.lo: DEFS += -DMPIDI_CH3I_RMA_Make_progress_target=stock_MPIDI_CH3I_RMA_Make_progress_target
$(ib_any)-mpidi_rma.lo: DEFS += -DMPID_Win_free=stock_MPID_Win_free
$(ib_any)-errutil.lo: DEFS += -DMPIR_Err_get_string=stock_MPIR_Err_get_string
$(ib_any)-mpid_abort.lo: DEFS += -DMPID_Abort=stock_MPID_Abort
$(ib_any)-mpid_issend.lo: DEFS += -DMPID_Issend=stock_MPID_Issend
$(ib_any)-mpid_irsend.lo: DEFS += -DMPID_Irsend=stock_MPID_Irsend
$(ib_any)-mpid_imrecv.lo: DEFS += -DMPID_Imrecv=stock_MPID_Imrecv
$(ib_any)-mpid_irecv.lo: DEFS += -DMPID_Irecv=stock_MPID_Irecv
$(ib_any)-ch3u_rma_ops.lo: DEFS += -DMPID_Put=stock_MPID_Put
$(ib_any)-ch3u_rma_ops.lo: DEFS += -DMPID_Get=stock_MPID_Get
$(ib_any)-ch3u_rma_ops.lo: DEFS += -DMPIDI_CH3I_Put=stock_MPIDI_CH3I_Put
$(ib_any)-ch3u_rma_ops.lo: DEFS += -DMPIDI_CH3I_Get=stock_MPIDI_CH3I_Get
$(ib_any)-ch3u_win_fns.lo: DEFS += -DMPID_Win_attach=stock_MPID_Win_attach
$(ib_any)-ch3u_win_fns.lo: DEFS += -DMPID_Win_detach=stock_MPID_Win_detach
$(ib_any)-mpid_rma.lo: DEFS += -DMPID_Win_allocate=stock_MPID_Win_allocate
$(ib_any)-mpid_rma.lo: DEFS += -DMPID_Alloc_mem=stock_MPID_Alloc_mem
$(ib_any)-mpid_rma.lo: DEFS += -DMPID_Free_mem=stock_MPID_Free_mem
$(ib_any)-mpir_progress_hook.lo: DEFS += -DMPIR_Progress_hook_activate=stock_MPIR_Progress_hook_activate
$(ib_any)-mpir_progress_hook.lo: DEFS += -DMPIR_Progress_hook_deactivate=stock_MPIR_Progress_hook_deactivate
$(ib_any)-mpir_progress_hook.lo: DEFS += -DMPIR_Progress_hook_exec_all=stock_MPIR_Progress_hook_exec_all
$(ib_any)-mpidu_sched.lo: DEFS += -DMPIDU_Sched_start=stock_MPIDU_Sched_start
$(ib_any)-init_async.lo: DEFS += -DMPII_finalize_async=stock_MPII_finalize_async
$(ib_any)-threadcomm_impl.lo: DEFS += -DMPIR_Threadcomm_init_impl=stock_MPIR_Threadcomm_init_impl
$(ib_any)-glue_romio.lo: DEFS += -DMPIR_Ext_cs_enter=stock_MPIR_Ext_cs_enter
$(ib_any)-glue_romio.lo: DEFS += -DMPIR_Ext_cs_exit=stock_MPIR_Ext_cs_exit
$(ib_any)-glue_romio.lo: DEFS += -DMPIR_Ext_cs_yield=stock_MPIR_Ext_cs_yield
$(ib_any)-errutil.lo: DEFS += -DMPIR_Err_return_comm=stock_MPIR_Err_return_comm
$(ib_any)-errutil.lo: DEFS += -DMPIR_Err_return_win=stock_MPIR_Err_return_win
$(ib_any)-errutil.lo: DEFS += -DMPIR_Err_return_group=stock_MPIR_Err_return_group
$(ib_any)-errutil.lo: DEFS += -DMPIR_Err_return_session=stock_MPIR_Err_return_session

$(ib_any)-ch3u_recvq.lo: DEFS += -include $(top_srcdir)/src/mpid/ch3/channels/nemesis/netmod/ib/ib_queue_ends.h

# These files' calls go to the glue instead.
$(ib_any)-ch3u_eagersync.lo: DEFS += -DMPIDI_CH3_iSend=MPID_nem_ib_send_empty_sync
$(ib_any)-ch3u_rma_sync.lo: DEFS += -DMPIDI_CH3I_Progress=MPID_nem_ib_rma_progress
$(ib_any)-ch3u_rma_progress.lo: DEFS += -DMPIDI_CH3I_Progress=MPID_nem_ib_rma_progress
$(ib_any)-mpidi_rma.lo: DEFS += -DMPIDI_CH3I_Progress=MPID_nem_ib_rma_progress
$(ib_any)-ch3u_recvq.lo: DEFS += -DMPID_Request_complete=MPID_nem_ib_complete_dequeued
$(ib_any)-mpid_rma.lo: DEFS += -DMPID_Win_set_info=MPID_nem_ib_window_created
$(ib_any)-mpir_greq.lo: DEFS += -DMPID_Request_create_hook=MPID_nem_ib_generalized_created
$(ib_any)-sendrecv.lo: DEFS += -DMPID_Isend=MPID_nem_ib_isend_and_stay

# And these past it, since their callers wait for the receive.
$(ib_any)-sendrecv.lo: DEFS += -DMPID_Irecv=stock_MPID_Irecv
$(ib_any)-helper_fns.lo: DEFS += -DMPID_Irecv=stock_MPID_Irecv
$(ib_any)-mpid_mrecv.lo: DEFS += -DMPID_Imrecv=stock_MPID_Imrecv

endif BUILD_NEMESIS_NETMOD_IB
