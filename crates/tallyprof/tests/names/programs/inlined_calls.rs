#[inline]
fn is_blocked(blocked: &[String], user: &str) -> bool {
    blocked.iter().any(|b| b == user)
}

#[inline]
fn is_long(s: &str) -> bool {
    s.len() > 3
}

#[inline(never)]
pub fn count(users: &[String], blocked: &[String]) -> usize {
    let mut n = 0;
    for u in users.iter().filter(|u| !is_blocked(blocked, u)) {
        if is_long(u) {
            n += std::hint::black_box(1);
        }
    }
    n
}

#[inline(never)]
fn normalise(path: &str) -> String {
    path.to_lowercase().split('/').filter(|p| !p.is_empty()).collect::<Vec<_>>().join("/") // closure
}

fn main() {
    let users: Vec<String> = (0..1000).map(|i| format!("u{i}")).collect();
    let blocked: Vec<String> = (0..std::hint::black_box(40)).map(|i| format!("u{i}")).collect();
    println!("{}", count(std::hint::black_box(&users), std::hint::black_box(&blocked)));
    for i in 0..1000 {
        std::hint::black_box(normalise(&format!("/A/b/{i}")));
    }
}
