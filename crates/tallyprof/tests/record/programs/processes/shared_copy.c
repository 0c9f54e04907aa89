// The processes of a large executable at a fixed address map one copy, or their own where they cannot open that.
//@ flags -no-pie //@[large] not-built
//@ run each //@ calls-by-process f 1 2 3 4 5
#include "case.h"
#include <sys/stat.h>
#include <sys/wait.h>

__asm__(".pushsection .filling, \"ax\"; .zero 8 << 20; .popsection");

KEEP void f(void) {}

static int lowest_free_descriptor(void) {
    int descriptor = dup(0);
    close(descriptor);
    return descriptor;
}

static void in_child(void (*work)(int), int argument) {
    int status;
    if (!fork()) work(argument), _exit(0);
    CHECK(wait(&status) > 0 && status == 0);
}

static void call_f(int times) { REPEAT(times) f(); }

static void start_again(int times) {
    char argument[] = {'0' + times, 0};
    // Another user may not look into the recorder.
    if (times == 3 && getuid() == 0) CHECK(chmod(".", 0755) == 0 && setuid(65534) == 0);
    execl("./case", "case", argument, NULL);
    _exit(1);
}

int main(int argc, char **argv) {
    int times = atoi(argv[1]);
    printf("%d\n", lowest_free_descriptor());
    fflush(stdout);
    call_f(times ? times : 1);
    if (times == 4) in_child(call_f, 5);
    for (int next = 2; !times && next <= 4; next++) in_child(start_again, next);
}
