// Generated code jumps to every instruction of functions that have them at each offset after an entry and a return site.
//@ self-counting
//@ run //@ run calls
#include "case.h"
#include <sys/mman.h>

/* Each function is five bytes of instructions, a call, the same five bytes and a return. No table holds their addresses. */
__asm__(".macro noted kind, instruction:vararg\n"
        "1: \\instruction\n"
        ".pushsection .rodata.starts, \"a\"; .short 1b - shapes, \\kind; .popsection\n"
        ".endm\n"
        ".macro sized kind, bytes\n"
        ".if \\bytes == 1; noted \\kind, xchg %eax, %ecx\n"
        ".elseif \\bytes == 2; noted \\kind, inc %eax\n"
        ".elseif \\bytes == 3; noted \\kind, add $3, %eax\n"
        ".elseif \\bytes == 4; noted \\kind, lea 4(%rax, %rcx), %eax\n"
        ".elseif \\bytes == 5; noted \\kind, add $0x105, %eax\n"
        ".endif\n"
        ".endm\n"
        ".macro five kind, a, b, c, d, e\n"
        "sized \\kind, \\a; sized 0, \\b; sized 0, \\c; sized 0, \\d; sized 0, \\e\n"
        ".endm\n"
        ".macro shape a, b=0, c=0, d=0, e=0\n"
        ".p2align 4; .type shape\\a\\b\\c\\d\\e, @function\n"
        "shape\\a\\b\\c\\d\\e:\n"
        "five 1, \\a, \\b, \\c, \\d, \\e; noted 2, call sees_caller; five 0, \\a, \\b, \\c, \\d, \\e; noted 3, ret\n"
        ".size shape\\a\\b\\c\\d\\e, . - shape\\a\\b\\c\\d\\e\n"
        ".pushsection .rodata.names, \"a\"; .asciz \"shape\\a\\b\\c\\d\\e\"; .popsection\n"
        ".endm\n"
        ".pushsection .rodata.starts, \"a\"; .balign 2; .globl starts; starts: .popsection\n"
        ".pushsection .rodata.names, \"a\"; .globl names; names: .popsection\n"
        ".pushsection .text\n"
        ".type sees_caller, @function\n"
        "sees_caller: mov (%rsp), %rdx; sub %rsi, %rdx; add %edx, %eax; ret\n"
        ".size sees_caller, . - sees_caller\n"
        ".p2align 4; .globl shapes; shapes:\n"
        "shape 5; shape 4, 1; shape 3, 2; shape 3, 1, 1; shape 2, 3; shape 2, 2, 1; shape 2, 1, 2; shape 2, 1, 1, 1\n"
        "shape 1, 4; shape 1, 3, 1; shape 1, 2, 2; shape 1, 2, 1, 1; shape 1, 1, 3; shape 1, 1, 2, 1; shape 1, 1, 1, 2\n"
        "shape 1, 1, 1, 1, 1\n"
        ".popsection\n");

enum Kind { PLAIN, ENTRY, CALL, RETURN };
extern const struct Start { unsigned short offset, kind; } starts[];
extern const char names[], shapes[];

int main(int argc, char **argv) {
    /* xor %eax, %eax; mov $7, %ecx; jmp *%rdi */
    static const char code[] = "\x31\xc0\xb9\x07\0\0\0\xff\xe7";
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int (*jump_to)(const char *, const char *) = memcpy(page, code, sizeof code);
    const char *volatile first = shapes, *name = names;
    const struct Start *start = starts;
    /* A call that stays in the original is the one instruction that is not counted when control arrives right at it. */
    int at_calls = argc > 1;
    long calls = 0;
    REPEAT(16) {
        long instructions = 0, arrivals = 0;
        do {
            if (at_calls ? start->kind == CALL : start->kind != CALL) {
                printf("%d\n", jump_to(first + start->offset, first));
                arrivals++;
            }
            instructions += arrivals;
            calls += start->kind == CALL ? arrivals : 0;
        } while (start++->kind != RETURN);
        expect("calls %s %d", name, !at_calls);
        if (!at_calls) expect("instructions %s %ld", name, instructions);
        name += strlen(name) + 1;
    }
    if (!at_calls) expect("calls sees_caller %ld", calls);
}
