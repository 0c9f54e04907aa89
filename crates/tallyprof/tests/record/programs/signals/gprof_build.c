// A -pg build has its own SIGPROF timer, and both profilers get their time and their counts.
//@ flags -pg
//@ calls hot 3 //@ arc main hot 3 //@ stack main hot
#include "case.h"

KEEP void hot(void) { BURN(); }

int main(void) {
    void _mcleanup(void);
    REPEAT(3) hot();
    _mcleanup();
    // gprof's columns: share, cumulative seconds, self seconds, calls.
    FILE *table = popen("gprof -b -p case gmon.out | grep ' hot$'", "r");
    double share, seconds;
    int calls;
    CHECK(fscanf(table, "%lf %*f %lf %d", &share, &seconds, &calls) == 3 && share > 50 && calls == 3);
    pclose(table);
    _exit(0);
}
