// Prints a JWKS and a token for each algorithm, as `jose` makes them. The server's tests read them.

import { exportJWK, generateKeyPair, SignJWT } from "jose";

const keys = [];
const tokens = [];
for (const alg of ["RS256", "ES256", "EdDSA"]) {
  const { publicKey, privateKey } = await generateKeyPair(alg);
  keys.push({ ...(await exportJWK(publicKey)), kid: alg });
  const token = new SignJWT().setProtectedHeader({ alg, kid: alg }).setSubject("a").setExpirationTime("10m");
  tokens.push(await token.sign(privateKey));
}
console.log(JSON.stringify({ keys, tokens }));
