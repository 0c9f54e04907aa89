# Recursion, references, sorting, hashes, regular expressions and exceptions.
use strict;
use warnings;

sub fib { my $n = shift; return $n < 2 ? $n : fib($n - 1) + fib($n - 2) }
sub tree { my $depth = shift; return $depth ? [tree($depth - 1), tree($depth - 1)] : [] }
sub size { my $total = 1; $total += size($_) for @{ $_[0] }; return $total }

my ($nodes, $x, $caught, @numbers, %words) = (0, 1, 0);
$nodes += size(tree(14)) for 1 .. 30;
push @numbers, $x = ($x * 1103515245 + 12345) % 2147483648 for 1 .. 600000;
@numbers = sort { $b <=> $a } @numbers;
for my $number (@numbers) { $words{$_}++ for sprintf('%x', $number) =~ /[a-f]+/g }
for my $i (1 .. 400000) { eval { die "$i\n" } or $caught++ }
print join(' ', fib(30), $nodes, $numbers[0], scalar(keys %words), $caught), "\n";
