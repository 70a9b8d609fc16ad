/* Runs a command under a seccomp filter that takes the registration cache's monitor away.
 *
 * usage: userfaultfd_filter forbid|no-wp|blind COMMAND...
 * forbid: the system call fails, as in a container.
 * no-wp:  requests to watch memory are invalid, as where the kernel has no write-protect mode.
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
  const char* mode = argc > 2 ? argv[1] : "";
  const int blind = strcmp(mode, "blind") == 0;
  struct sock_filter answer_register[] = {LOAD(nr),
                                          SKIP_UNLESS(SYS_ioctl, 3),
                                          LOAD(args[1]),
                                          SKIP_UNLESS(UFFDIO_REGISTER, 1),
                                          RETURN(SECCOMP_RET_ERRNO | (blind ? 0 : EINVAL)),
                                          RETURN(SECCOMP_RET_ALLOW)};
  struct sock_fprog filter = {sizeof forbid / sizeof *forbid, forbid};
  if (blind || strcmp(mode, "no-wp") == 0) {
    filter = (struct sock_fprog){sizeof answer_register / sizeof *answer_register, answer_register};
  } else if (strcmp(mode, "forbid") != 0) {
    fprintf(stderr, "usage: %s forbid|no-wp|blind COMMAND...\n", argv[0]);
    return 2;
  }
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0) {
    execvp(argv[2], argv + 2);
  }
  perror(argv[0]);
  return 2;
}
