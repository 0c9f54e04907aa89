// A system call in counted code is restarted after a handler, or fails with EINTR, as the program asked.
//@ calls read_byte 2 //@ calls on_alarm 6
#include "case.h"

static int channel[2];
static volatile int alarms, waiting;

KEEP void on_alarm(int signal, siginfo_t *info, void *context) {
    if (++alarms == 5) CHECK(write(channel[1], "x", 1) == 1);
    if (alarms < 5) alarm_after(1000);
}

KEEP long read_byte(void) {
    char byte;
    long result = 0;
    __asm__ volatile("syscall" : "+a"(result) : "D"(channel[0]), "S"(&byte), "d"(1) : "rcx", "r11", "memory");
    waiting = 0; //@[O0] line 2
    return result;
}

static void *interrupt(void *thread) {
    char path[64], call[3] = "";
    snprintf(path, sizeof path, "/proc/self/task/%d/syscall", getpid());
    while (strcmp(call, "0 ")) {
        FILE *file = fopen(path, "r");
        CHECK(file && fgets(call, sizeof call, file));
        fclose(file);
    }
    pthread_kill((pthread_t)thread, SIGALRM);
    return NULL;
}

int main(void) {
    pthread_t thread;
    CHECK(pipe(channel) == 0);
    handle(SIGALRM, on_alarm, SA_RESTART);
    alarm_after(1000);
    CHECK(read_byte() == 1);
    handle(SIGALRM, on_alarm, 0);
    pthread_create(&thread, NULL, interrupt, (void *)pthread_self());
    CHECK(read_byte() == -EINTR);
    pthread_join(thread, NULL);
}
