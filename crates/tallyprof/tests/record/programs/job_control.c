// Usage: job_control COMMAND...   Plays a user at a shell: starts the server as a job on a terminal of its own,
// types a request, Ctrl-Z, `fg`, another request and Ctrl-C. Exits with the job's status.
#include "case.h"
#include <fcntl.h>

static int keyboard;

static void type(const char *keys) { CHECK(write(keyboard, keys, strlen(keys)) > 0); }

static void read_until(const char *text) {
    static char screen[1 << 16];
    static size_t length;
    while (!strstr(screen, text)) CHECK(length < sizeof screen - 1 && read(keyboard, screen + length++, 1) == 1);
}

static int shell(char **command) {
    keyboard = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    CHECK(keyboard >= 0 && unlockpt(keyboard) == 0 && setsid() > 0);
    int terminal = open(ptsname(keyboard), O_RDWR | O_CLOEXEC), status;
    signal(SIGTTOU, SIG_IGN);
    pid_t job = fork();
    if (!job) {
        CHECK(setpgid(0, 0) == 0 && tcsetpgrp(terminal, getpid()) == 0);
        REPEAT(32) signal(pass, SIG_DFL);
        REPEAT(3) dup2(terminal, pass);
        _exit(execvp(command[0], command));
    }
    read_until("ready");
    for (int round = 1; round <= 2; round++) {
        type("f=10\n");
        read_until(round == 1 ? "done 1" : "done 2");
        type("\032");
        CHECK(waitpid(job, &status, WUNTRACED) == job && WIFSTOPPED(status));
        CHECK(tcsetpgrp(terminal, getpgrp()) == 0);
        usleep(20000);
        CHECK(tcsetpgrp(terminal, job) == 0 && kill(-job, SIGCONT) == 0);
    }
    type("f=5\n");
    read_until("done 3");
    type("\003");
    return status_of(job);
}

int main(int argc, char **argv) {
    // The leader of a process group cannot start a session.
    pid_t child = fork();
    if (child) return status_of(child);
    alarm(150);
    return shell(argv + 1);
}
