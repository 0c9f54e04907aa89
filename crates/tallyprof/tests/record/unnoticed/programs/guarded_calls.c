// Calls `before` 100 times, does what the argument names, and calls it 50 times more.
#include "case.h"
#include <asm/prctl.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>

// The recorder would not stay to sample a program that has a seccomp filter and imports `ptrace`.
#define ptrace(...) syscall(SYS_ptrace, __VA_ARGS__)

KEEP int before(int n) { return n % 3 ? n + 1 : n * 2; }
KEEP void *in_thread(void *unused) { return NULL; }
KEEP void on_signal(int signal, siginfo_t *info, void *context) {}

static void run_thread(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, in_thread, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

// Kills the process at the calls that a recorder might make in it, and that it has no need of.
static void seccomp(void) {
#define KILL_AT(call) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), KILL_AT(SYS_mremap), KILL_AT(SYS_memfd_create), KILL_AT(SYS_tkill),
        KILL_AT(SYS_rt_tgsigqueueinfo), KILL_AT(SYS_ppoll), KILL_AT(SYS_restart_syscall),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &(struct sock_fprog){sizeof rules / sizeof *rules, rules}) == 0);
    run_thread();
    CHECK(dlopen("libm.so.6", RTLD_NOW));
    handle(SIGALRM, on_signal, 0);
    raise(SIGALRM);
    CHECK(system("exec echo done") == 0);
    // A traced thread is woken for the ignored SIGCHLD.
    if (fork() == 0) _exit(usleep(20000));
    CHECK(usleep(100000) == 0);
}

// Generated code reads a guest's memory through GS.
static void gs(void) {
    enum { SIZE = 4 << 20 };
    unsigned char *guest = calloc(SIZE, 1), *code = mmap(NULL, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int (*load)(long) = memcpy(code, "\x65\x0f\xb6\x07\xc3", 5);
    guest[7] = 7;
    CHECK(syscall(SYS_arch_prctl, ARCH_SET_GS, guest) == 0);
    REPEAT(1000) in_thread(NULL);
    run_thread();
    REPEAT(SIZE) CHECK(guest[pass] == (pass == 7 ? 7 : 0));
    CHECK(load(7) == 7);
}

static void be_attached_to(void) {
    pid_t parent = getpid(), child;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    if ((child = fork()) == 0) {
        CHECK(ptrace(PTRACE_ATTACH, parent, 0, 0) == 0 && waitpid(parent, NULL, 0) == parent);
        _exit(ptrace(PTRACE_DETACH, parent, 0, 0));
    }
    CHECK(status_of(child) == 0);
}

static void trace_child(int uses_vfork) {
    int status;
    pid_t child = uses_vfork ? vfork() : fork();
    if (child == 0) {
        if (ptrace(PTRACE_TRACEME, 0, 0, 0) == 0) execl("/bin/true", "true", NULL);
        _exit(1);
    }
    CHECK(waitpid(child, &status, 0) == child && WIFSTOPPED(status) && WSTOPSIG(status) == SIGTRAP);
    CHECK(ptrace(PTRACE_CONT, child, 0, 0) == 0 && status_of(child) == 0);
}

static long status_field(const char *name) {
    char line[256];
    for (FILE *file = fopen("/proc/self/status", "r"); fgets(line, sizeof line, file);)
        if (!strncmp(line, name, strlen(name))) return atol(line + strlen(name));
    return -1;
}

static void clone_untraced(void) {
    pid_t child = syscall(SYS_clone, CLONE_UNTRACED | SIGCHLD, 0, 0, 0, 0);
    if (child == 0) _exit(!dlopen("libm.so.6", RTLD_NOW));
    int status;
    CHECK(waitpid(child, &status, WUNTRACED) == child && status == 0);
}

static void fork_closed(void) {
    CHECK(prctl(PR_SET_DUMPABLE, 0) == 0);
    pid_t child = fork();
    if (child == 0) {
        seccomp();
        _exit(0);
    }
    CHECK(status_of(child) == 0);
}

static void lock_memory(void) {
    long size = status_field("VmSize:");
    CHECK(mlockall(MCL_CURRENT) == 0);
    CHECK(status_field("VmLck:") < 4096 && size > 0);
}

// Takes all the address space that there is, but for a megabyte.
static void use_up_address_space(void) {
    enum { LIMIT = 200 << 20, OWN = 3 << 20 };
    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){LIMIT, LIMIT}) == 0);
    CHECK(mmap(NULL, LIMIT - OWN - (1 << 20), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
}

// The heap starts some way after the program's data. The limit has room for that distance, and the heap needs none of it.
static void start_heap(void) {
    extern char end;
    char sizes[99] = "";
    CHECK(read(open("/proc/self/statm", O_RDONLY), sizes, sizeof sizes - 1) > 0);
    long distance = (char *)sbrk(0) - &end, least = 32 << 20;
    long limit = atol(sizes) * 4096 + (distance > least ? distance : least) + (4 << 20);
    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit}) == 0 && sbrk(4096) != (void *)-1);
}

static pthread_barrier_t all;
KEEP void *meet(void *unused) {
    pthread_barrier_wait(&all);
    return NULL;
}

static void many_threads(void) {
    enum { THREADS = 300 };
    pthread_t threads[THREADS];
    pthread_attr_t small;
    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){1000 << 20, 1000 << 20}) == 0);
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 18);
    pthread_barrier_init(&all, NULL, THREADS);
    REPEAT(THREADS) CHECK(pthread_create(&threads[pass], &small, meet, NULL) == 0);
    REPEAT(THREADS) pthread_join(threads[pass], NULL);
}

// What ordinary programs do with the same calls.
static void harmless(void) {
    char *memory = mmap(NULL, 8192, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mprotect(memory, 4096, PROT_READ | PROT_WRITE | PROT_EXEC) == 0 && madvise(memory, 4096, MADV_DONTNEED) == 0);
    CHECK(mmap(memory, 8192, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == memory);
    CHECK(munmap(memory, 8192) == 0 && madvise((void *)((long)harmless & -4096), 4096, MADV_WILLNEED) == 0);
    CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, NULL) == -1 && syscall(SYS_clone3, NULL, 0) == -1);
    CHECK(prctl(PR_SET_NAME, "named") == 0 && prctl(PR_SET_DUMPABLE, 0) == 0 && prctl(PR_SET_DUMPABLE, 1) == 0);
    CHECK(dlclose(dlopen("libm.so.6", RTLD_NOW)) == 0 && fopen("/dev/null", "r+") && status_field("VmSize:") > 0);
    CHECK(system("true") == 0);
}

int main(int argc, char **argv) {
    REPEAT(100) before(pass);
    if (!strcmp(argv[1], "seccomp")) seccomp();
    if (!strcmp(argv[1], "gs")) gs();
    if (!strcmp(argv[1], "attach")) be_attached_to();
    if (!strcmp(argv[1], "trace-fork")) trace_child(0);
    if (!strcmp(argv[1], "trace-vfork")) trace_child(1);
    if (!strcmp(argv[1], "untraced")) clone_untraced();
    if (!strcmp(argv[1], "closed")) fork_closed();
    if (!strcmp(argv[1], "lock")) lock_memory();
    if (!strcmp(argv[1], "limit")) use_up_address_space();
    if (!strcmp(argv[1], "heap")) start_heap();
    if (!strcmp(argv[1], "threads")) many_threads();
    if (!strcmp(argv[1], "harmless")) harmless();
#ifdef LOOKS_FOR_DEBUGGER
    CHECK(status_field("TracerPid:") == 0);
#endif
    REPEAT(50) before(pass);
    BURN();
}
