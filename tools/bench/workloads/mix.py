"""Recursion, objects, sorting, dictionaries, regular expressions, JSON and exceptions."""

import json
import re


class Node:
    def __init__(self, depth: int) -> None:
        self.children = [Node(depth - 1), Node(depth - 1)] if depth else []

    def size(self) -> int:
        return 1 + sum(child.size() for child in self.children)


def fib(n: int) -> int:
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def main() -> None:
    nodes = sum(Node(14).size() for _ in range(30))
    numbers, x = [], 1
    for _ in range(600_000):
        x = (x * 1103515245 + 12345) % 2147483648
        numbers.append(x)
    numbers.sort(key=lambda number: -number)
    words: dict[str, int] = {}
    for number in numbers:
        for word in re.findall(r"[a-f]+", f"{number:x}"):
            words[word] = words.get(word, 0) + 1
    caught = 0
    for word in list(words) * 30:
        try:
            int(word)
        except ValueError:
            caught += 1
    print(fib(33), nodes, numbers[0], len(json.loads(json.dumps(words))), caught)


main()
