// Calls the API. The token lasts as long as the tab, and is never a cookie.

const KEY = "kpipe-admin-token";

export const hasToken = () => Boolean(sessionStorage.getItem(KEY));
export const useToken = (token) => sessionStorage.setItem(KEY, token);

export function takeTokenFromLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) {
    useToken(token);
    history.replaceState(null, "", location.pathname);
  }
}

export async function call(path, body) {
  const response = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    headers: { Authorization: `Bearer ${sessionStorage.getItem(KEY)}`, "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(body ? 90_000 : 15_000),
  });
  if (response.ok) return response.json();
  if (response.status === 401) {
    sessionStorage.removeItem(KEY);
    throw new Error("That token was not accepted.");
  }
  const { detail = `The server answered ${response.status}.` } = await response.json().catch(() => ({}));
  throw new Error(Array.isArray(detail) ? detail.map((fault) => fault.msg).join(" ") : detail);
}
