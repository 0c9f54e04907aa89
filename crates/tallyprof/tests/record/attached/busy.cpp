// A server whose threads are everywhere that a thread can be, and check their own results. It obeys the lines of its input.
#include <asm/prctl.h>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <mutex>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <thread>
#include <ucontext.h>
#include <unistd.h>
#include <vector>
#define KEEP extern "C" __attribute__((noipa))
#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), _exit(99)))
#define REPEAT(times) for (long pass = 0; pass < (times); pass++)

static volatile long sink;
static std::atomic<int> checks_asked, checks_made, checkers;

KEEP void request(long size) { sink = size; }

// Each of these four makes exactly two calls of the next function.
KEEP long leaf(long x) { return x * 3 + 1; }
KEEP long pair(long x) { return leaf(x) ^ leaf(x + 1); }
KEEP void thrower(long x) { throw x; }
KEEP long catcher(long x) {
    long sum = 0;
    REPEAT(2) try { thrower(x); } catch (long thrown) { sum += thrown; }
    return sum;
}
KEEP void in_handler() { sink = 1; }
KEEP void handler(int) { in_handler(), in_handler(); }
KEEP void in_newcomer() { sink = 2; }
KEEP void newcomer() { in_newcomer(), in_newcomer(); }

KEEP long fibonacci(long n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
KEEP long interpret(long steps) {
    long x = 1;
    REPEAT(steps) switch (x & 7) {
        case 0: x += 13; break;
        case 1: x = x * 5 + 2; break;
        case 2: x ^= pass; break;
        case 3: x -= 9; break;
        case 4: x = x / 3 + 1; break;
        case 5: x |= 2; break;
        default: x += pass;
    }
    return x;
}

// The thread must be as it began, whenever it is asked.
static void keep_busy(void (*work)(), bool blocks_signals = false) {
    checkers++;
    std::thread([=] {
        sigset_t mask{}, found{};
        if (blocks_signals) sigfillset(&mask);
        pthread_sigmask(SIG_SETMASK, &mask, nullptr), pthread_sigmask(SIG_SETMASK, nullptr, &mask);
        for (int checked = 0;; usleep(1000)) {
            work();
            if (checked == checks_asked) continue;
            long gs = -1;
            syscall(SYS_arch_prctl, ARCH_GET_GS, &gs), pthread_sigmask(SIG_SETMASK, nullptr, &found);
            CHECK(gs == 0 && memcmp(&mask, &found, 8) == 0);
            checked++, checks_made++;
        }
    }).detach();
}

static ucontext_t scheduler, fibre;
KEEP void on_fibre() {
    for (;;) {
        CHECK(fibonacci(18) == 2584);
        swapcontext(&fibre, &scheduler);
    }
}

static void start_threads() {
    static const long expected = interpret(20000);
    static char stack[1 << 16];
    getcontext(&fibre);
    fibre.uc_stack = {stack, 0, sizeof stack};
    makecontext(&fibre, on_fibre, 0);
    struct sigaction action{};
    action.sa_handler = handler, action.sa_flags = SA_RESTART;
    sigaction(SIGALRM, &action, nullptr), sigaction(SIGILL, &action, nullptr), signal(SIGTRAP, SIG_IGN);
    keep_busy([] { REPEAT(50000) CHECK(pair(pass) == ((pass * 3 + 1) ^ (pass * 3 + 4))); });
    keep_busy([] { REPEAT(50) CHECK(catcher(pass) == 2 * pass); });
    keep_busy([] { CHECK(fibonacci(24) == 46368 && interpret(20000) == expected); }, true);
    keep_busy([] { REPEAT(10) swapcontext(&scheduler, &fibre); });
    keep_busy([] { std::thread(newcomer).join(); });
    sigset_t alarm{};
    sigaddset(&alarm, SIGALRM), pthread_sigmask(SIG_BLOCK, &alarm, nullptr);
    itimerval often{{0, 1500}, {0, 1500}};
    setitimer(ITIMER_REAL, &often, nullptr);
}

// These wait for `release`: deep in a recursion, in a handler, and in a call that has done half its work.
static int gate[2], slow[2];
static std::vector<std::thread> parked;
static void wait_at_gate() {
    char byte;
    CHECK(read(gate[0], &byte, 1) == 1);
}
KEEP void after_descent() { sink = 3; }
KEEP void descend(int depth) {
    if (depth) descend(depth - 1); else wait_at_gate();
    after_descent(); // on the way up
}
static volatile int has_handled, is_spinning;
KEEP void after_handler() { sink = 4; }
KEEP void spin() {
    is_spinning = 1;
    while (!has_handled) {}
    after_handler();
    sink = 5;
}
static const long TRANSFER = 1 << 20;

static void park() {
    CHECK(pipe(gate) == 0 && pipe(slow) == 0);
    has_handled = is_spinning = 0;
    signal(SIGUSR1, [](int) { wait_at_gate(), has_handled = 1; });
    parked.emplace_back(descend, 999);
    parked.emplace_back(spin);
    while (!is_spinning) usleep(100);
    pthread_kill(parked.back().native_handle(), SIGUSR1);
    parked.emplace_back([] { CHECK(write(slow[1], std::vector<char>(TRANSFER).data(), TRANSFER) == TRANSFER); });
}

static void release() {
    char buffer[4096];
    CHECK(write(gate[1], "go", 2) == 2);
    for (long left = TRANSFER; left > 0;) left -= read(slow[0], buffer, sizeof buffer);
    for (auto &thread : parked) thread.join();
    parked.clear();
}

static std::vector<void *> blocks;
KEEP void *allocate(long size) { return memset(malloc(size), 1, size); }
static std::mutex contended;
KEEP void contend() { std::lock_guard<std::mutex> guard(contended); }

static void forbid(long call) {
    sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, (unsigned)call, 0, 1),
                           BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
    sock_fprog filter{4, steps};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
}

static void obey(const char *line) {
    long number;
#define IS(word) (strncmp(line, word, strlen(word)) == 0)
#define HAS(word) (sscanf(line, word "=%ld", &number) == 1)
    if (HAS("requests")) REPEAT(number) request(pass);
    else if (HAS("allocate")) REPEAT(number) blocks.push_back(allocate(100));
    else if (HAS("free")) REPEAT(number) free(blocks.back()), blocks.pop_back();
    else if (HAS("forbid")) forbid(number);
    else if (HAS("exit")) _exit(number);
    else if (HAS("files")) CHECK(setrlimit(RLIMIT_NOFILE, new rlimit{(rlim_t)number, 1024}) == 0);
    else if (HAS("space")) CHECK(setrlimit(RLIMIT_AS, new rlimit{(rlim_t)number, RLIM_INFINITY}) == 0);
    else if (HAS("child")) {
        int status;
        if (fork() == 0) { REPEAT(number) request(pass); _exit(0); }
        CHECK(wait(&status) > 0 && status == 0);
    } else if (IS("contend")) {
        contended.lock();
        std::thread waiter(contend);
        usleep(100000), contended.unlock(), waiter.join();
    } else if (IS("threads")) start_threads();
    else if (IS("park")) park();
    else if (IS("release")) release();
    else if (IS("unprotect")) CHECK(mprotect((void *)((long)request & -4096), 1, PROT_READ | PROT_WRITE | PROT_EXEC) == 0);
    else if (IS("check")) for (checks_asked++; checks_made < checks_asked * checkers;) usleep(100);
    else CHECK(!"a known request");
}

int main() {
    char line[100];
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); // So that Yama lets a sibling attach.
    blocks.reserve(1000);
    setlinebuf(stdout);
    printf("%d ready\n", getpid());
    for (int done = 1; fgets(line, sizeof line, stdin); done++) obey(line), printf("done %d\n", done);
    _exit(0);
}
