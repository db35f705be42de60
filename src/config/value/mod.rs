//! The kinds of value that settings take. Each reads the same from a flag, a variable or YAML.

mod address;
mod form;
mod name;
mod server;
mod span;

pub use address::{Cidr, Listen, PeerAddress};
pub use name::{Name, PodName, Selector, TaintSelector};
pub use server::Server;
pub use span::Span;

#[cfg(test)]
mod tests {
    use std::fmt;
    use std::str::FromStr;

    use proptest::prelude::*;

    use super::*;

    #[track_caller]
    fn check<T: FromStr + fmt::Display>(good: &[(&str, &str)], bad: &[&str]) {
        for (text, printed) in good {
            for text in [text, printed] {
                let value = text.parse::<T>().ok().map(|value| value.to_string());
                assert_eq!(value.as_deref(), Some(*printed), "{text}");
            }
        }
        for text in bad {
            assert!(text.parse::<T>().is_err(), "{text}");
        }
    }

    #[test]
    fn values_read_as_users_write_them_and_print_as_they_read() {
        check::<Span>(
            &[("90s", "1m30s"), ("1.5s", "1s500ms"), (" 5 min", "5m")],
            &["10", "0s", "-1s", "25h", "18446744073709551615s 1000ms", ""],
        );
        check::<Listen>(
            &[("6440", ":6440"), ("[::1]:80", "[::1]:80")],
            &["0", "65536", "localhost:80", "::1", "192.0.2.1"],
        );
        check::<Cidr>(
            &[
                ("192.0.2.9/28", "192.0.2.0/28"),
                ("::1", "::1/128"),
                ("::ffff:192.0.2.9/124", "192.0.2.0/28"),
            ],
            &["0.0.0.0/0", "::ffff:0:0/96", "192.0.2.0/33", "balancer"],
        );
        check::<PeerAddress>(
            &[("2001:db8::2", "2001:db8::2"), ("[::1]:1", "[::1]:1")],
            &["cp2", "192.0.2.1:0"],
        );
        check::<Selector>(&[("a/b=c=d", "a/b=c=d")], &["=a", "a:NoSchedule"]);
        check::<TaintSelector>(
            &[
                ("a=b:noexecute", "a=b:NoExecute"),
                ("a:NoSchedule", "a:NoSchedule"),
            ],
            &[":NoSchedule", "a:Never"],
        );
        check::<PodName>(&[("NS/Pod", "ns/pod")], &["pod", "a/b/c", "a/..", "a/b?c"]);
        check::<Server>(
            &[
                ("https://[::1]:6443/", "https://[::1]:6443"),
                ("https://api/k8s/c-1", "https://api:443/k8s/c-1"),
                ("192.0.2.1:6443", "https://192.0.2.1:6443"),
            ],
            &[
                "http://a",
                "https://a:99999",
                "https://u:p@a",
                "/readyz",
                "https://[%1]:1",
                "https://[::1]x:1",
            ],
        );
    }

    #[track_caller]
    fn reads_back<T: FromStr<Err = String> + fmt::Display + fmt::Debug + PartialEq>(text: &str) {
        if let Ok(value) = text.parse::<T>() {
            assert_eq!(value.to_string().parse(), Ok(value), "{text:?}");
        }
    }

    proptest! {
        #[test]
        fn a_value_that_is_taken_prints_as_text_that_means_the_same(
            span in test_inputs::text(&["1m30s", "1.5s", "24h", "18446744073709551615s 1000ms"]),
            address in test_inputs::text(&[":6440", "192.0.2.1:1", "[::1]:80", "::ffff:192.0.2.1/120"]),
            name in test_inputs::text(&["cp1", "ns/pod-0", "a.b/c=d", "a=b:NoSchedule"]),
            url in test_inputs::text(&["https://[::1]:6443/", "https://api/k8s/c-1", "api:1"]),
        ) {
            reads_back::<Span>(&span);
            reads_back::<Listen>(&address);
            reads_back::<Cidr>(&address);
            reads_back::<PeerAddress>(&address);
            reads_back::<Name>(&name);
            reads_back::<PodName>(&name);
            reads_back::<Selector>(&name);
            reads_back::<TaintSelector>(&name);
            reads_back::<Server>(&url);
        }
    }
}
