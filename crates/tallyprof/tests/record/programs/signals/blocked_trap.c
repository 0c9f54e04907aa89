// Ways into code that have no room for a jump, taken while SIGTRAP is blocked or ignored: mask and handler survive.
//@ calls one_byte 30 //@ calls next_byte 30 //@ calls on_trap 1 //@[large] not-built
#include "case.h"

void one_byte(void), next_byte(void);
#define FUNCTION(name) ".type " #name ", @function; " #name ": .cfi_startproc; ret; .cfi_endproc; .size " #name ", 1\n"
#define ROOM ".type room, @function; room: .rept 3; movabs $1, %rax; .endr; ret; .size room, . - room\n"
__asm__(".text\n" ROOM FUNCTION(one_byte) FUNCTION(next_byte) FUNCTION(last_byte));
static void (*volatile pointers[])(void) = {one_byte, next_byte};
static volatile int traps;

KEEP void on_trap(int signal, siginfo_t *info, void *context) {
    REPEAT(20) pointers[pass % 2]();
    traps++;
}

int main(void) {
    struct sigaction action;
    sigset_t mask;
    signal(SIGTRAP, SIG_IGN);
    REPEAT(20) pointers[pass % 2]();
    sigaction(SIGTRAP, NULL, &action);
    CHECK(action.sa_handler == SIG_IGN);

    handle(SIGTRAP, on_trap, 0);
    set_blocked(SIG_BLOCK, SIGTRAP);
    REPEAT(20) pointers[pass % 2]();
    sigprocmask(SIG_BLOCK, NULL, &mask);
    CHECK(sigismember(&mask, SIGTRAP));
    raise(SIGTRAP);
    CHECK(traps == 0);
    set_blocked(SIG_UNBLOCK, SIGTRAP);
    sigaction(SIGTRAP, NULL, &action);
    CHECK(traps == 1 && action.sa_sigaction == on_trap);
}
