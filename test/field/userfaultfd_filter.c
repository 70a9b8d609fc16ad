/* Runs a command under a seccomp filter that takes the registration cache's monitor away.
 *
 * usage: userfaultfd_filter forbid|blind COMMAND...
 * forbid: the system call fails, as in a container.
 * blind:  requests to watch memory succeed and do nothing, so the cache keeps stale entries. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(member) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, member))
#define SKIP_UNLESS(value, statements) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, statements)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)

int main(int argc, char** argv) {
  struct sock_filter forbid[] = {LOAD(nr), SKIP_UNLESS(SYS_userfaultfd, 1),
                                 RETURN(SECCOMP_RET_ERRNO | EPERM), RETURN(SECCOMP_RET_ALLOW)};
  struct sock_filter blind[] = {LOAD(nr),
                                SKIP_UNLESS(SYS_ioctl, 3),
                                LOAD(args[1]),
                                SKIP_UNLESS(UFFDIO_REGISTER, 1),
                                RETURN(SECCOMP_RET_ERRNO),
                                RETURN(SECCOMP_RET_ALLOW)};
  struct sock_fprog filter = {sizeof forbid / sizeof *forbid, forbid};
  if (argc > 2 && strcmp(argv[1], "blind") == 0) {
    filter = (struct sock_fprog){sizeof blind / sizeof *blind, blind};
  } else if (argc <= 2 || strcmp(argv[1], "forbid") != 0) {
    fprintf(stderr, "usage: %s forbid|blind COMMAND...\n", argv[0]);
    return 2;
  }
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0) {
    execvp(argv[2], argv + 2);
  }
  perror(argv[0]);
  return 2;
}
