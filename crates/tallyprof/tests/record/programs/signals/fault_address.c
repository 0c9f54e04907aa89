// A handler reads the faulting address, and sets it to skip the instruction or to resume elsewhere.
//@ calls faults 10 //@ calls on_fault 30 //@ calls resumed 10
#include "case.h"
#include <ucontext.h>

// Offsets, because a function is left untouched when addresses inside it are taken.
extern const long offsets[];
int faults(void);
#define AT(index) ((char *)faults + offsets[index])
enum { BAD_LOAD, AFTER_LOAD, BAD_DIVISION, BAD_OPCODE, RECOVERY };

KEEP void on_fault(int signal, siginfo_t *info, void *context) {
    greg_t *address = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    if (signal == SIGSEGV) {
        CHECK(*address == (greg_t)AT(BAD_LOAD) && info->si_addr == (void *)8);
        *address = (greg_t)AT(AFTER_LOAD);
    } else if (signal == SIGFPE) {
        CHECK(*address == (greg_t)AT(BAD_DIVISION) && info->si_addr == AT(BAD_DIVISION));
        *address += 2;
    } else {
        CHECK(*address == (greg_t)AT(BAD_OPCODE) && info->si_addr == AT(BAD_OPCODE));
        *address = (greg_t)AT(RECOVERY);
    }
}

KEEP void resumed(void) {}

KEEP int faults(void) {
    int steps;
    __asm__ volatile("xor %0, %0; xor %%ecx, %%ecx\n"
                     ".Lbad_load: mov 8(%%rcx), %%eax; add $100, %0\n"
                     ".Lafter_load: inc %0\n"
                     ".Lbad_division: div %%ecx; inc %0\n"
                     ".Lbad_opcode: ud2; add $100, %0\n"
                     ".Lrecovery: inc %0\n"
                     ".pushsection .rodata; .globl offsets; offsets: .quad .Lbad_load - faults, .Lafter_load - faults\n"
                     ".quad .Lbad_division - faults, .Lbad_opcode - faults, .Lrecovery - faults; .popsection"
                     : "=&S"(steps) : : "rax", "rcx", "rdx", "cc");
    resumed(); //@[O0] line 10
    return steps;
}

int main(void) {
    handle(SIGSEGV, on_fault, 0);
    handle(SIGFPE, on_fault, 0);
    handle(SIGILL, on_fault, 0);
    REPEAT(10) CHECK(faults() == 3);
}
