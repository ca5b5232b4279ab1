CREATE TABLE stock (product text PRIMARY KEY, quantity integer CHECK (quantity >= 0));
CREATE TABLE orders (id serial PRIMARY KEY, customer text, product text, reference text);
CREATE TABLE customers (name text PRIMARY KEY);
