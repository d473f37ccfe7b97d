//! The least that a server can do: a bare loop that writes ready-made frames to blocking sockets.

use std::{
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::mpsc,
};

use crate::common::{DELIVERY_BYTES, wire::value};

/// Makes this program the floor.
pub const OPTION: &str = "--be-the-floor";

/// Each line of the standard input says how many values to send to how many sockets, as `1 to 1000`.
pub fn serve() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    println!("listening on http://{}", listener.local_addr().unwrap());
    let (admit, admitted) = mpsc::channel();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().map(Result::unwrap) {
            socket.set_nodelay(true).unwrap();
            BufReader::new(&socket).lines().map(Result::unwrap).find(String::is_empty);
            socket.write_all(b"HTTP/1.1 101 Switching Protocols\r\n\r\n").unwrap();
            admit.send(socket).unwrap();
        }
    });
    let payload = value(DELIVERY_BYTES - 4);
    let frame = [&[0x81, 126][..], &(payload.len() as u16).to_be_bytes(), payload.as_bytes()].concat();
    let mut sockets = Vec::<TcpStream>::new();
    for line in std::io::stdin().lines().map(Result::unwrap) {
        let (values, subscribers) = line.split_once(" to ").unwrap();
        sockets.extend(admitted.iter().take(subscribers.parse::<usize>().unwrap() - sockets.len()));
        let frames = frame.repeat(values.parse().unwrap());
        for socket in &mut sockets {
            socket.write_all(&frames).unwrap();
        }
    }
}
