/* Preloaded into the daemon, it holds a load midway. When the file that the link $STOP_AT_READ
 * leads to has been read from, it removes the link and stops the process. */
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
ssize_t pread(int descriptor, void *bytes, size_t size_bytes, off_t offset)
{
    ssize_t count = syscall(SYS_pread64, descriptor, bytes, size_bytes, offset);

    const char *link = getenv("STOP_AT_READ");
    struct stat wanted, found;
    if (count > 0 && link && stat(link, &wanted) == 0 && fstat(descriptor, &found) == 0 &&
        wanted.st_ino == found.st_ino && unlink(link) == 0)
        raise(SIGSTOP);
    return count;
}
