// Naive fib(20), a mutually recursive pair, and recursion that is 100,000 deep or has frames of 100 KB.
//@ calls fib 21_891 //@ arc fib fib 21_890 //@ calls even 51 //@ calls odd 50 //@ arc odd even 50
//@ calls deep 100_001 //@ calls wide 21
//@[gcc !static] callgrind
#include "case.h"

KEEP long fib(int n) {
    if (n < 2) return n; //@[O0] branch 10_946 10_945
    long sum = fib(n - 1) + fib(n - 2); //@[O0] line 10_945
    BARRIER();
    return sum;
}

int odd(int n);
KEEP int even(int n) { return n ? odd(n - 1) : 1; }
KEEP int odd(int n) { return n ? even(n - 1) : 0; }

KEEP void deep(int n) {
    if (n) deep(n - 1);
    BARRIER();
}

KEEP int wide(int n) {
    volatile char frame[100000];
    frame[n] = n;
    return (n ? wide(n - 1) : 0) + frame[n];
}

int main(void) {
    deep(100000);
    printf("%ld %d %d\n", fib(20), even(100), wide(20));
}
