// Every way to start a process. What ran before a fork is not counted again in the child.
//@ calls f 15
//@ run fork //@ calls-by-process f 10 5 //@ calls after_exec 1 //@ calls main 2
//@ run vfork //@ calls after_exec 1
//@ run spawn //@ calls-by-process f 10 5
//@ run shell //@ calls-by-process f 10 5
//@ run clone //@ calls-by-process f 10 5
//@ run thread_exec //@ calls-by-process f 10 5
//@ run main_thread_exits //@ calls-by-process f 15
#include "case.h"
#include <sched.h>
#include <spawn.h>

KEEP void f(void) {}
KEEP void after_exec(void) {}
static char *child_command[] = {"./case", "child", NULL};

static int five_calls(void *unused) {
    REPEAT(5) f();
    return 0;
}

static void *exec_child(void *unused) { return (void *)(long)execv(child_command[0], child_command); }

static void *outlive(void *thread) {
    pthread_join((pthread_t)thread, NULL);
    return (void *)(long)five_calls(NULL);
}

int main(int argc, char **argv) {
#define WAY(name) (strcmp(argv[1], name) == 0)
    if (WAY("child")) return five_calls(NULL);
    if (WAY("exec")) return after_exec(), 0;
    REPEAT(10) f();
    pid_t child;
    pthread_t thread;
    if (WAY("shell")) return system("./case child; true");
    if (WAY("thread_exec")) pthread_create(&thread, NULL, exec_child, NULL), pause();
    if (WAY("main_thread_exits")) pthread_create(&thread, NULL, outlive, (void *)pthread_self()), pthread_exit(NULL);
    if (WAY("spawn")) posix_spawn(&child, child_command[0], NULL, NULL, child_command, environ);
    else if (WAY("clone")) child = clone(five_calls, (char *)malloc(65536) + 65536, SIGCHLD, NULL);
    else if ((child = WAY("fork") ? fork() : vfork()) == 0) {
        five_calls(NULL);
        execl("./case", "case", "exec", NULL);
        _exit(1);
    }
    return status_of(child);
}
