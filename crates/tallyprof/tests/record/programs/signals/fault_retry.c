// As a garbage collector does, the handler mends the page and the instruction runs again: a store, a call and a jump.
//@ calls on_fault 300 //@ calls store 100 //@ calls target 200 //@ arc call_through target 100
//@ arc jump_through target 100
#include "case.h"
#include <sys/mman.h>

static struct { void (*volatile action)(void); volatile long value; } *page;

KEEP void on_fault(int signal, siginfo_t *info, void *context) { mprotect(page, 4096, PROT_READ | PROT_WRITE); }
KEEP void target(void) {}

KEEP void store(void) {
    page->value++; //@[O0] line 100
}

KEEP void call_through(void) { __asm__ volatile("sub $128, %%rsp; call *(%0); add $128, %%rsp" : : "r"(page) : "memory"); }
void jump_through(void *slot);
__asm__(".text; .type jump_through, @function; jump_through: .cfi_startproc; nopl 1(%rax, %rax); jmp *(%rdi)\n"
        ".cfi_endproc; .size jump_through, . - jump_through");

int main(void) {
    page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    page->action = target;
    handle(SIGSEGV, on_fault, 0);
    REPEAT(300) {
        mprotect(page, 4096, PROT_NONE);
        pass % 3 == 0 ? store() : pass % 3 == 1 ? call_through() : jump_through(page);
    }
    printf("%ld\n", page->value);
}
