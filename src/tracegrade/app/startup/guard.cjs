// Loaded into every Node process of an app, through NODE_OPTIONS. Like tracegrade_guard.py, it ends the process before
// it connects to an address that the suite does not name. It also hides .env files and pins the clock.
"use strict";
const fs = require("node:fs");
const net = require("node:net");
const path = require("node:path");

const settings = JSON.parse(process.env.TRACEGRADE_GUARD);
const hostOf = (name) => (["localhost", "::1", "0.0.0.0", ""].includes(name) ? "127.0.0.1" : name.toLowerCase());
const addresses = [...settings.addresses, ...settings.allowed_addresses];
const isNamed = (file) => settings.paths.some((each) => `${path.resolve(file)}/`.startsWith(`${each}/`));

function stop(target) {
  fs.appendFileSync(settings.report, `${JSON.stringify(["connect to", target])}\n`);
  process.kill(process.pid, "SIGKILL");
}

const connect = net.Socket.prototype.connect;
net.Socket.prototype.connect = function (...given) {
  const [first, second] = Array.isArray(given[0]) ? given[0] : given;
  const place = Number.isNaN(Number(first)) ? { path: first } : { port: first, host: second };
  const options = typeof first === "object" ? first : place;
  if (options.path) {
    if (!isNamed(options.path)) stop(options.path);
  } else {
    const [host, port] = [hostOf(typeof options.host === "string" ? options.host : ""), Number(options.port)];
    if (!addresses.some((each) => hostOf(each[0]) === host && (each[1] ?? port) === port)) stop(`${host}:${port}`);
  }
  return connect.apply(this, given);
};

for (const [owner, name] of [[fs, "readFileSync"], [fs, "readFile"], [fs.promises, "readFile"]]) {
  const read = owner[name];
  owner[name] = (file, ...rest) => {
    const isHidden = /(^|\/)\.env(\.(?![cm]?[jt]s$)[\w.-]+)?$|\.env$/.test(String(file)) && !isNamed(String(file));
    return read(isHidden && fs.existsSync(file) ? "/dev/null" : file, ...rest);
  };
}
require("node:module").syncBuiltinESMExports();

if (settings.now !== null) {
  const [RealDate, moment] = [Date, settings.now * 1000];
  const shift = moment - RealDate.now();
  const now = () => Math.round(RealDate.now() + shift);
  globalThis.Date = new Proxy(RealDate, {
    construct: (_, given, kind) => Reflect.construct(RealDate, given.length ? given : [moment], kind),
    apply: () => new RealDate(moment).toString(),
    get: (_, name) => (name === "now" ? now : RealDate[name]),
  });
}
