// Pages are committed on first touch, and the handler resumes with `setcontext` on the registers that it was given.
//@ calls touch 100 //@ instructions touch 400 //@ calls on_fault 100
#include "case.h"
#include <sys/mman.h>
#include <ucontext.h>

void touch(int *page, int value);
__asm__(".pushsection .text; .p2align 4; .globl touch; .type touch, @function\n"
        "touch: add $3, %esi; mov %esi, (%rdi); mov %esi, 4(%rdi); ret\n"
        ".size touch, . - touch; .popsection");

KEEP void on_fault(int signal, siginfo_t *info, void *frame) {
    ucontext_t context;
    CHECK(mprotect((void *)((long)info->si_addr & -4096), 4096, PROT_READ | PROT_WRITE) == 0);
    getcontext(&context);
    sigemptyset(&context.uc_sigmask);
    memcpy(context.uc_mcontext.gregs, ((ucontext_t *)frame)->uc_mcontext.gregs, sizeof(gregset_t));
    setcontext(&context);
}

int main(void) {
    char *heap = mmap(NULL, 100 * 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    long sum = 0;
    handle(SIGSEGV, on_fault, 0);
    REPEAT(100) {
        int *page = (int *)(heap + pass * 4096);
        touch(page, pass);
        sum += *page;
    }
    CHECK(sum == 5250);
}
