extern int ping(int);
extern volatile unsigned long sink;
static void spin(long n) {
  while (n--)
    sink ^= n;
}
int pong(int n) { spin(400000); return n <= 0 ? 0 : ping(n - 1); }
static int odd(int);
static int even(int n) { spin(100000); return n ? odd(n-1) : 1; }
static int odd(int n) { return n ? even(n-1) : ping(1); }
int helper_b(int n)
{
  return even(n * 11);
}
