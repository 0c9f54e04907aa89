// A handler resumes with `setcontext` at a function's first instruction, which is no second call, and at a call.
//@ calls touch 50 //@ instructions touch 150 //@ calls on_other_stack 50 //@ instructions on_other_stack 350
//@ calls callee 50 //@ arc on_other_stack callee 50
#include "case.h"
#include <sys/mman.h>
#include <ucontext.h>

void touch(char *page), on_other_stack(char *top);
__asm__(".pushsection .text; .p2align 4; .globl touch; .type touch, @function\n"
        "touch: movl $1, (%rdi); movl $2, 4(%rdi); ret\n"
        ".size touch, . - touch\n"
        ".p2align 4; .type callee, @function\n"
        "callee: mov (%rsp), %rax; ret\n"
        ".size callee, . - callee\n"
        ".p2align 4; .globl on_other_stack; .type on_other_stack, @function\n"
        "on_other_stack: push %rbx; mov %rsp, %rbx; mov %rdi, %rsp; call callee; lea 8(%rbx), %rsp\n"
        "mov (%rbx), %rbx; ret\n"
        ".size on_other_stack, . - on_other_stack; .popsection");

KEEP void on_fault(int signal, siginfo_t *info, void *frame) {
    ucontext_t context;
    CHECK(mprotect((void *)((long)info->si_addr & -4096), 4096, PROT_READ | PROT_WRITE) == 0);
    getcontext(&context);
    sigemptyset(&context.uc_sigmask);
    memcpy(context.uc_mcontext.gregs, ((ucontext_t *)frame)->uc_mcontext.gregs, sizeof(gregset_t));
    setcontext(&context);
}

int main(void) {
    char *pages = mmap(NULL, 100 * 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    use_signal_stack();
    handle(SIGSEGV, on_fault, SA_ONSTACK);
    REPEAT(50) touch(pages + pass * 4096);
    REPEAT(50) on_other_stack(pages + (51 + pass) * 4096);
}
