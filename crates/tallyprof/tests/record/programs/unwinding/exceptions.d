// D's exceptions, with scope guards.
//@ calls thrower 100 //@ calls released 100 //@ calls survived 75 //@ arc middle thrower 100
import core.stdc.stdio : printf;
import ldc.attributes : weak;

extern (C) @weak void released() {}
extern (C) @weak void survived() {}

extern (C) @weak void thrower(int n) {
    if (n % 4 == 0) throw new Exception("refused");
}

extern (C) @weak void middle(int n) {
    scope (exit) released();
    thrower(n);
    survived();
}

void main() {
    int caught;
    foreach (n; 0 .. 100) {
        try middle(n);
        catch (Exception) caught++;
    }
    printf("%d\n", caught);
}
