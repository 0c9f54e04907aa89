// Calls `before` 100 times, sends the signals that the arguments name to its group, and calls it 50 times more.
#include "case.h"

KEEP int before(int n) { return n + 1; }
KEEP void on_signal(int signal, siginfo_t *info, void *context) { printf("%d\n", signal); }

int main(int argc, char **argv) {
    REPEAT(100) before(pass);
    for (char **number = argv + 1; *number; number++) {
        if (atoi(*number) != SIGKILL) handle(atoi(*number), on_signal, 0);
        kill(0, atoi(*number));
    }
    usleep(100000);
    REPEAT(50) before(pass);
}
