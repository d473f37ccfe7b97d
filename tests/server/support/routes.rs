//! The server's routes, read from its source.

/// Each method and path in the server's table of routes.
pub fn routes() -> Vec<String> {
    let routes = include_str!("../../../src/http/routes.rs");
    let verb = regex::Regex::new(r"\.(?:on\(Method::)?(get|GET|PUT|POST|DELETE|PATCH)\b").unwrap();
    let table = routes.split("fn table()").nth(1).unwrap().split("\n}").next().unwrap();
    let mut ways = Vec::new();
    for route in table.split(" at(").skip(1) {
        let path = route.split('"').nth(1).unwrap();
        ways.extend(verb.captures_iter(route).map(|verb| format!("{} {path}", verb[1].to_uppercase())));
    }
    ways
}
