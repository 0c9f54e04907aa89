// Code that is reached late leads into a function that has moved, and generated code into one that still waits.
//@[!large] not-built
//@ calls early 3 //@ calls late 5 //@ instructions early 22 //@ instructions late 15
//@ calls skipped_into 0 //@ instructions skipped_into 4
#include "case.h"
#include <sys/mman.h>

#define FUNCTION(name, body) \
    ".p2align 4\n.globl " #name "\n.type " #name ", @function\n" #name ": .cfi_startproc\n" body \
    "\n.cfi_endproc\n.size " #name ", . - " #name "\n"

__asm__(FUNCTION(early, "mov $1, %eax\n add $2, %eax\n 1: add $4, %eax\n ret")
        FUNCTION(late, "mov $10, %eax\n cmp $0, %edi\n jne 1b\n ret")
        FUNCTION(skipped_into, "push %rbx\n mov $7, %eax\n ret"));
int early(void), late(int), skipped_into(void);
static void *const volatile table[] = {early, late, skipped_into};

int main(void) {
    REPEAT(3) CHECK(((int (*)(void))table[0])() == 7);
    REPEAT(5) CHECK(((int (*)(int))table[1])(1) == 14);

    // movabs $target, %rax; jmp *%rax
    unsigned char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *target = (char *)table[2] + 1;
    memcpy(code, "\x48\xb8........\xff\xe0", 12);
    memcpy(code + 2, &target, sizeof target);
    REPEAT(2) CHECK(((int (*)(void))code)() == 7);
}
