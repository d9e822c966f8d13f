// What the reader has chosen lies in the address's fragment: #workspace=acme&user=bob&since=1d.

export const chosen = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const given = (values) => Object.fromEntries(Object.entries(values).filter(([, value]) => value));

// The present address with these changes. An empty value takes its name out.
export const addressWith = (changes) => `#${new URLSearchParams(given({ ...chosen(), ...changes }))}`;

export const remember = (changes) => history.replaceState(null, "", addressWith(changes));
