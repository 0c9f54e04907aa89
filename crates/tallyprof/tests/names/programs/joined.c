// Two copies of `work` that differ only in their first instruction. It is called 900 times.
volatile long sink;
struct job { long kind, a, b; };
__attribute__((noinline)) void note(long x) { sink = x; }
static inline __attribute__((always_inline)) void work(long x) {
    if (sink > 1000000)
        note(1);
    note(x);
    sink = sink * 3 % 101 + x;
    note(sink);
}
__attribute__((noinline)) void choose(struct job *job) {
    switch (job->kind) {
    case 0:
        work(job->a);
        return;
    case 1:
        work(job->b);
        return;
    }
}
int main(void) {
    for (long x = 0; x < 900; x++)
        choose(&(struct job){x % 3 == 0, x, x});
}
