module a;
int fib(int n) { return n < 2 ? n : fib(n-1) + fib(n-2); }
int leaf(int x) { return x + 1; }
int mid(int x) { return leaf(x) + leaf(x+1); }
void main() { int s; foreach (i; 0..5) s += mid(i); s += fib(20); s += leaf(2); }
