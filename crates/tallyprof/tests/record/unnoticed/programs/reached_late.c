// Reaches most of its functions only after the file `go` appears: in threads, and in a child that was forked before any.
#include "case.h"
#include "many.h"

static void *sum_all(void *unused) {
    long sum = 0;
    for (int index = 0; index < MANY; index++) sum = sum * 3 % 1000003 + many[index](index);
    return (void *)sum;
}

int main(void) {
    int go[2];
    char byte;
    CHECK(pipe(go) == 0);
    pid_t child = fork();
    if (child) {
        for (int index = 0; index < MANY; index += 3) many[index](1);
        fclose(fopen("ready", "w"));
        while (access("go", F_OK)) usleep(1000);
        CHECK(write(go[1], "", 1) == 1 && status_of(child) == 0);
    } else {
        CHECK(read(go[0], &byte, 1) == 1);
    }
    pthread_t threads[3];
    void *sums[3];
    for (int index = 0; index < 3; index++) pthread_create(threads + index, NULL, sum_all, NULL);
    for (int index = 0; index < 3; index++) pthread_join(threads[index], sums + index);
    FILE *file = fopen("sums", "a");
    fprintf(file, "%p %p %p\n", sums[0], sums[1], sums[2]);
    return fclose(file);
}
