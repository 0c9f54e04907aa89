/* Each kind of control flow, for comparing line counts with gcov's. */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

static volatile long sink;
static jmp_buf escape;

static long twice(long n) { return 2 * n; }

static long fib(long n) {
    if (n < 2)
        return n;
    return fib(n - 1) + fib(n - 2);
}

static void loops(int n) {
    for (int i = 0; i < n; i++) sink += i;
    for (int i = 0; i < n; i++) for (int j = 0; j < i; j++) sink += j;
    for (int i = 0; i < n; i++) {
        if (i % 3 == 0)
            continue;
        if (i > 40)
            break;
        sink += twice(i) + twice(n);
    }
    int k = n;
    while (k > 5)
        k -= 2;
    do {
        k++;
    } while (k < 20);
again:
    k--;
    if (k > 3) goto again;
}

static void choices(int n) {
    switch (n % 7) {
    case 0: sink += 1; break;
    case 1: sink += 5;
    case 2: sink *= 3; break;
    case 3: sink -= 7; break;
    case 4: sink ^= 9; break;
    default: sink /= 2;
    }
    switch (n % 6) { case 0: sink++; break; case 1: sink--; break; case 2: sink *= 2; break; case 3: sink = 0; break; case 4: sink = 4; }
    if (n > 10 && twice(n) % 3 == 0) sink++; else sink--;
    sink += n % 2 ? twice(n) : n;
    if (n < 0)
        puts("never");
}

static void leave_at(int depth) {
    if (depth == 0)
        longjmp(escape, 1);
    leave_at(depth - 1);
    sink++;
}

static void stop_on(int pass) {
    if (pass == 3)
        exit(0);
    sink++;
}

int main(void) {
    sink = fib(12);
    loops(50);
    loops(7);
    for (int i = 0; i < 100; i++)
        choices(i);
    if (!setjmp(escape))
        leave_at(4);
    for (int pass = 1; pass < 10; pass++) {
        stop_on(pass);
        sink++;
    }
    return 1;
}
