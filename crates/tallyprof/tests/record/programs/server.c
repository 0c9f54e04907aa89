// Obeys its arguments, and after `serve` the lines of its input. The tests of `record` as a command drive it.
#include "case.h"
#include <dlfcn.h>
#include <sys/prctl.h>

KEEP void f(void) {}
KEEP void warmed_up(void) { f(); }
KEEP void early(void) { BURN(); }
KEEP void late(void) { BURN(); }
static pthread_barrier_t all_started;

static void *worker(void *unused) {
    pthread_barrier_wait(&all_started);
    f();
    return NULL;
}

static void run_threads(int count) {
    pthread_t threads[count];
    pthread_barrier_init(&all_started, NULL, count + 1);
    REPEAT(count) CHECK(pthread_create(&threads[pass], NULL, worker, NULL) == 0);
    late();
    pthread_barrier_wait(&all_started);
    REPEAT(count) pthread_join(threads[pass], NULL);
}

static void obey(const char *request) {
    int number;
    char line[100];
#define IS(word) (strncmp(request, word, strlen(word)) == 0)
    if (sscanf(request, "f=%d", &number) == 1) REPEAT(number) f();
    else if (sscanf(request, "threads=%d", &number) == 1) run_threads(number);
    else if (sscanf(request, "exit=%d", &number) == 1) exit(number);
    else if (IS("early")) early();
    else if (IS("late")) late();
    else if (IS("warmed_up")) warmed_up();
    else if (IS("touch")) fclose(fopen("ran", "w"));
    else if (IS("user")) printf("user %d\n", geteuid());
    else if (IS("library")) CHECK(dlopen("libm.so.6", RTLD_NOW));
    else if (IS("daemon")) CHECK(daemon(1, 1) == 0);
    else if (IS("forever")) for (;;) late();
    else if (IS("serve")) {
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); // So that Yama lets a sibling attach.
        setlinebuf(stdout);
        printf("%d ready\n", getpid());
        for (int done = 1; fgets(line, sizeof line, stdin); done++) {
            obey(line);
            printf("done %d\n", done);
        }
    } else CHECK(!"a known request");
}

int main(int argc, char **argv) { REPEAT(argc - 1) obey(argv[pass + 1]); }
