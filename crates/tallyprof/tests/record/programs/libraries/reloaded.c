// One library is unloaded and another takes its address, while a second thread runs and then uses it too.
//@[static] not-built
//@ library a.so -DNAME=in_a //@ library b.so -DNAME=in_b
//@ calls in_a@a.so 60 //@ calls in_b@b.so 40 //@ calls set_up@a.so 2 //@ calls set_up@b.so 1 //@ calls tear_down@a.so 2
//@ arc use in_a 60 //@ arc use in_b 40
#include "case.h"
#include <dlfcn.h>

#ifdef LIBRARY
static volatile int ready;
__attribute__((constructor, noinline)) static void set_up(void) { ready = 1; }
__attribute__((destructor, noinline)) static void tear_down(void) { ready = 0; }
KEEP int NAME(void) { return ready; }
#else
static int (*volatile function)(void);
static volatile int times;

KEEP void use(int (*found)(void)) { REPEAT(times) CHECK(found() == 1); }

static void *helper(void *unused) {
    for (;; function = NULL) {
        while (!function) usleep(100);
        use(function);
    }
}

static void load(const char *path, const char *name, int calls) {
    void *library = dlopen(path, RTLD_NOW);
    CHECK(library);
    int (*found)(void) = dlsym(library, name);
    times = calls / 2;
    for (function = found; function;) usleep(100);
    use(found);
    dlclose(library);
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, helper, NULL);
    load("./a.so", "in_a", 20);
    load("./b.so", "in_b", 40);
    load("./a.so", "in_a", 40);
}
#endif
