// The program finds its descriptors, environment, signal state and own path as in a plain run, then leaves them all.
//@ calls f 15 //@ calls-by-process f 10 5
#include "case.h"
#include <fcntl.h>
#include <sys/personality.h>
#include <sys/resource.h>

KEEP void f(void) {}

int main(int argc, char **argv) {
    char text[4096] = "";
    CHECK(readlink("/proc/self/exe", text, sizeof text) > 0);
    printf("%s %s %x\n", text, argv[0], personality(0xffffffff));
    REPEAT(1024) if (fcntl(pass, F_GETFD) != -1) printf("descriptor %ld\n", pass);
    unsigned long hash = 0;
    for (char **variable = environ; *variable; variable++)
        for (char *letter = *variable; *letter; letter++) hash = hash * 31 + *letter;
    printf("environment %lx\n", hash);
    for (FILE *status = fopen("/proc/self/status", "r"); fgets(text, sizeof text, status);)
        if (strstr(text, "SigBlk") || strstr(text, "SigCgt") || strstr(text, "NoNewPrivs")) fputs(text, stdout);
    for (int signal = 1; signal < 32; signal++) {
        struct sigaction action;
        if (sigaction(signal, NULL, &action) == 0 && action.sa_handler == SIG_IGN) printf("ignores %d\n", signal);
    }
    for (int resource = 0; resource < RLIM_NLIMITS; resource++) {
        struct rlimit limit;
        getrlimit(resource, &limit);
        printf("limit %d: %lx\n", resource, limit.rlim_cur);
    }
    fflush(stdout);

    REPEAT(1024) close(pass);
    CHECK(chdir("/") == 0);
    REPEAT(10) f();
    pid_t child = fork();
    if (child) return status_of(child);
    CHECK(setsid() > 0);
    REPEAT(5) f();
}
