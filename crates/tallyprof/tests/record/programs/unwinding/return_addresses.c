// Return addresses and function pointers keep their values.
//@ calls show_stack 2 //@ calls caller_of_leaf 2 //@ arc middle show_stack 2
#include "case.h"
#include <execinfo.h>

extern char __executable_start[], etext[];
static void show(void *address) {
    int ours = (char *)address >= __executable_start && (char *)address < etext;
    printf("%lx\n", ours ? (char *)address - __executable_start : 0);
}

KEEP void *caller_of_leaf(void) { return __builtin_return_address(0); }

KEEP void show_stack(void) {
    void *frames[32];
    int depth = backtrace(frames, 32);
    CHECK(depth >= 4);
    REPEAT(depth) show(frames[pass]);
    show(__builtin_return_address(0));
}

KEEP void middle(void) {
    show_stack();
    show(caller_of_leaf());
    BARRIER();
}

static void (*volatile pointer)(void) = middle;

int main(void) {
    CHECK(pointer == middle);
    show(pointer);
    middle();
    pointer();
}
