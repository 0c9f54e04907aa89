// An OpenMP loop in which the first of two threads gets three times the work of the second.
#include <time.h>

static double thread_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

__attribute__((noinline)) void relax(double seconds) {
    long product = 3;
    for (double end = thread_seconds() + seconds; thread_seconds() < end;)
        for (int i = 0; i < 50000; i++)
            __asm__ volatile("imul %0, %0; imul %0, %0; imul %0, %0" : "+r"(product));
}

int main(void) {
    for (int sweep = 0; sweep < 5; sweep++) {
#pragma omp parallel for schedule(static) num_threads(2)
        for (int half = 0; half < 2; half++)
            relax(half == 0 ? 0.06 : 0.02);
    }
    return 0;
}
