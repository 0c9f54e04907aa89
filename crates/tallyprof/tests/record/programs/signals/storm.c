// A storm of timer signals whose handler runs the same counted code as the loop that it interrupts.
//@ self-counting
//@ also gcc -O2 -no-pie -fno-pie //@ also gcc -O0 -no-pie -fno-pie
#include "case.h"

typedef unsigned long word;
static volatile long signals;

KEEP word leaf(word x) { return x * 6364136223846793005u + 1; }
KEEP word other(word x) { return leaf(x ^ 99); }
static word (*volatile table[])(word) = {leaf, other};

KEEP word work(word x, long pass) {
    switch (pass % 8) {
    case 0: x += 3;
    case 1: x ^= x >> 7; break;
    case 2: x *= 9;
    case 3: x -= x << 3; break;
    case 4: x = ~x; break;
    case 5: x += x < 77777777777777777u; break;
    case 6: x ^= x << 9; break;
    }
    return table[pass % 2](x) + 1;
}

KEEP word round_of(word x) {
    REPEAT(8) x = work(x, pass);
    return x;
}

static word right;

KEEP void on_tick(int signal, siginfo_t *info, void *context) {
    CHECK(round_of(5) == right);
    alarm_after(20 + ++signals % 40);
}

int main(void) {
    right = round_of(5);
    long rounds = 1;
    handle(SIGALRM, on_tick, 0);
    alarm_after(50);
    for (; signals < 2000; rounds++) CHECK(round_of(5) == right);
    set_blocked(SIG_BLOCK, SIGALRM);
    rounds += signals;
    expect("calls on_tick %ld\ncalls round_of %ld\narc on_tick round_of %ld", signals, rounds, signals);
    expect("calls work %ld\ncalls leaf %ld\ncalls other %ld", 8 * rounds, 8 * rounds, 4 * rounds);
    expect("arc work leaf %ld\narc work other %ld\narc other leaf %ld", 4 * rounds, 4 * rounds, 4 * rounds);
}
