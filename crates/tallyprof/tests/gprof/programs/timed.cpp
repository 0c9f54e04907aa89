// Calls whose lengths the program measures itself, and prints as "name nanoseconds calls".
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <pthread.h>

#define KEEP extern "C" __attribute__((noipa))
#define INLINE static inline __attribute__((always_inline))

INLINE long now() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}
INLINE void nap(long milliseconds) {
    timespec time = {0, milliseconds * 1000000};
    nanosleep(&time, nullptr);
}
#define MEASURE(name, calls, code) { long start = now(); code; printf(name " %ld %d\n", now() - start, calls); }

static volatile int sink;
static jmp_buf jump;

KEEP void recurse(int depth) { nap(4); if (depth) recurse(depth - 1); sink++; }
KEEP int tail_leaf() { nap(20); return sink; }
KEEP int tail_caller() { sink++; return tail_leaf(); }
KEEP void thrower() { nap(20); throw 1; }
KEEP void jumper(int depth) { if (depth) jumper(depth - 1); else { nap(20); longjmp(jump, 1); } sink++; }
KEEP void library_tail() { static const timespec time = {0, 20000000}; nanosleep(&time, nullptr); }
KEEP void in_thread() { nap(20); sink++; }
KEEP void *thread_main(void *) { MEASURE("in_thread", 1, in_thread()); return nullptr; }
KEEP void empty() { sink++; }
KEEP int odd(int left);
KEEP int even(int left) { return left ? odd(left - 1) : 1; }
KEEP int odd(int left) { return left ? even(left - 1) : 0; }
KEEP void never_returns() { nap(20); exit(0); }

int main() {
    MEASURE("recurse", 5, recurse(4));
    MEASURE("tail_caller", 1, tail_caller());
    nap(30);
    MEASURE("thrower", 1, try { thrower(); } catch (int) {});
    nap(30);
    static long start = now();
    if (!setjmp(jump)) jumper(3);
    printf("jumper %ld 4\n", now() - start);
    nap(30);
    MEASURE("library_tail", 1, library_tail());
    nap(30);
    pthread_t thread;
    pthread_create(&thread, nullptr, thread_main, nullptr);
    pthread_join(thread, nullptr);
    for (int call = 0; call < 300000; call++) empty();
    sink = even(1000);
    never_returns();
}
