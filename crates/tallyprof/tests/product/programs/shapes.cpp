// One of each shape of code that the rewriter tells apart.
#define KEEP __attribute__((noinline))

extern "C" int puts(const char *);
static volatile int sink;

KEEP int tiny(int n) { return n; }
KEEP int recursive(int n) { return n < 2 ? n : recursive(n - 1) + recursive(n - 2); }
KEEP int tail(int n) { return n & 1 ? recursive(n) : puts("even"); }
KEEP int indirect(int (*callee)(int), int n) { return callee(callee(n)); }

KEEP int table(int n) {
    switch (n) {
    case 0: return sink;
    case 1: return tail(sink);
    case 2: sink = 7; break;
    case 3: return recursive(4) + 1;
    case 4: sink = sink * 3; break;
    case 5: throw n;
    }
    return 0;
}

KEEP int computed(int n) {
    static void *const labels[] = {&&again, &&done};
again:
    sink = n--;
    goto *labels[n <= 0];
done:
    return n;
}

int main(int argc, char **) {
    for (int i = 0; i < argc; i++)
        try {
            sink = table(i) + indirect(tiny, i) + computed(i);
        } catch (int) {
            puts("caught");
        }
}
